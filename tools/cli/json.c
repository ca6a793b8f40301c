/* The subcommands print JSON with these functions. */
#include <ctype.h>

#include "command.h"

json_t *json_text(const char *text) {
    if (!text) {
        return json_null();
    }
    json_t *value = json_string(text);
    char *ascii = value ? NULL : strdup(text);
    if (ascii) {
        for (char *at = ascii; *at; at++) {
            *at = isascii(*at) ? *at : '?';
        }
        value = json_string(ascii);
        free(ascii);
    }
    return value;
}

json_t *json_with(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0) {
        json_decref(array);
        return NULL;
    }
    return array;
}

int print_json(json_t *value) {
    /* Some terminals obey control characters beyond ASCII, so those too must be escaped. */
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    if (!text) {
        return report_no_memory();
    }
    puts(text);
    free(text);
    return EXIT_SUCCESS;
}
