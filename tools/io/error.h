/* The failures that every reader and writer has. */
#ifndef OPDOCK_IO_ERROR_H
#define OPDOCK_IO_ERROR_H

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "io.h"

#define io_malformed(error, ...) io_fail(error, OPDOCK_INVALID, __VA_ARGS__)
#define io_no_memory(error) io_fail(error, OPDOCK_NO_MEMORY, "out of memory")
#define io_cannot(error, verb) io_fail(error, OPDOCK_FAILED, "cannot " verb ": %s", strerror(errno))

typedef struct Excerpt {
    char text[64];
} Excerpt;

/* The start of some bytes from a file, made safe to show on a terminal. */
Excerpt io_excerpt(const char *bytes, size_t length);

#endif
