/* The subcommands print JSON with these functions. */
#ifndef OPDOCK_CLI_JSON_H
#define OPDOCK_CLI_JSON_H

#include <jansson.h>

/* Returns a string, or null for NULL. Text that is not UTF-8 keeps only its ASCII. */
json_t *json_text(const char *text);

/* Appends `item` and returns the array. If either is NULL, releases both and returns NULL. */
json_t *json_with(json_t *array, json_t *item);

/* Prints and releases a value, of which NULL means that memory ran out. Returns an exit status. */
int print_json(json_t *value);

#endif
