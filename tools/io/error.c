#include "error.h"

#include <stdarg.h>
#include <stdio.h>

void io_describe(OpdockError *error, OpdockStatus code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error->code = code;
    (void)vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
}

OpdockStatus io_locate(OpdockStatus status, const char *place, OpdockError *error) {
    if (status != OPDOCK_OK) {
        const OpdockError cause = *error;
        io_describe(error, status, "%s: %s", place, cause.message);
    }
    return status;
}

Excerpt io_excerpt(const char *bytes, size_t length) {
    Excerpt excerpt = {""};
    size_t used = 0;
    for (size_t i = 0; i < length; i++) {
        const unsigned char byte = (unsigned char)bytes[i];
        if (used + sizeof "\\xff..." > sizeof excerpt.text) {
            memcpy(excerpt.text + used, "...", sizeof "...");
            break;
        }
        used += (size_t)snprintf(excerpt.text + used, sizeof excerpt.text - used,
                                 byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    return excerpt;
}
