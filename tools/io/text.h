/* Shows text that comes from a plugin, a file or a file's name, and so may hold any bytes. */
#ifndef OPDOCK_IO_TEXT_H
#define OPDOCK_IO_TEXT_H

#include <stdio.h>

/* Returns the length of the printable UTF-8 character that `text` starts with, or else 0. */
size_t printable_length(const char *text);

/* Prints "?" for each byte that a terminal could take for a command. Tabs and newlines stay. */
void print_text(FILE *file, const char *text);

#endif
