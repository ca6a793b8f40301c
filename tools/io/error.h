/* The tools describe their failures with these functions. */
#ifndef OPDOCK_IO_ERROR_H
#define OPDOCK_IO_ERROR_H

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include <opdock/host.h>

/* Describes a failure. As a macro it lets an analyser see that the result is `status`. */
#define io_fail(error, status, ...) (io_describe((error), (status), __VA_ARGS__), (status))
#define io_malformed(error, ...) io_fail(error, OPDOCK_INVALID, __VA_ARGS__)
#define io_no_memory(error) io_fail(error, OPDOCK_NO_MEMORY, "out of memory")
#define io_cannot(error, verb) io_fail(error, OPDOCK_FAILED, "cannot " verb ": %s", strerror(errno))
__attribute__((format(printf, 3, 4))) void io_describe(OpdockError *error, OpdockStatus code,
                                                       const char *format, ...);

/* Puts "`place`: " before the message if `status` is a failure, and returns `status`. */
OpdockStatus io_locate(OpdockStatus status, const char *place, OpdockError *error);

typedef struct Excerpt {
    char text[64];
} Excerpt;

/* The start of some bytes from a file, made safe to show on a terminal. */
Excerpt io_excerpt(const char *bytes, size_t length);

#endif
