/* These functions format and show text. Text from a plugin or a file may hold any bytes. */
#ifndef OPDOCK_IO_TEXT_H
#define OPDOCK_IO_TEXT_H

#include "io.h"

/* Returns the length of the printable UTF-8 character that `text` starts with, or else 0. */
size_t printable_length(const char *text);

/* Prints "?" for each byte that a terminal could take for a command. Tabs and newlines stay. */
void print_text(FILE *file, const char *text);

/* These format into an array of char, and cut what does not fit. */
#define SET_TEXT(array, ...) set_text(array, sizeof(array), __VA_ARGS__)
#define ADD_TEXT(array, ...)                                                                       \
    set_text((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)
__attribute__((format(printf, 3, 4))) void set_text(char *text, size_t room, const char *format,
                                                    ...);

#endif
