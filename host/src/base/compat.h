/* A plugin or an embedder may have been built with another release's header. These functions read
 * the structs and flags that it filled in. */
#pragma once

#include <string.h>

#include "error.h"

/* Fields that the source lacks become zero, and those that this host does not know are dropped. */
static inline void copy_extended(void *to, size_t to_size, const void *from, size_t from_size) {
    memset(to, 0, to_size);
    memcpy(to, from, from_size < to_size ? from_size : to_size);
}

static inline OpdockStatus check_known_flags(const char *whose, uint32_t flags, uint32_t known,
                                             OpdockError *error) {
    return flags & ~known ? FAIL(error, OPDOCK_UNSUPPORTED, "this host knows no %s flag 0x%X",
                                 whose, flags & ~known)
                          : OPDOCK_OK;
}

/* A field that this library does not know must be zero: to ignore it would be to do something other
 * than what the caller asked for. */
static inline OpdockStatus check_struct(const char *name, const void *given, size_t least,
                                        size_t known, OpdockError *error) {
    const uint32_t size = *(const uint32_t *)given;
    if (size < least) {
        return FAIL(error, OPDOCK_INVALID, "%s->struct_size is %u; set it to sizeof *%s", name,
                    size, name);
    }
    for (size_t i = known; i < size; i++) {
        if (((const char *)given)[i]) {
            return FAIL(error, OPDOCK_UNSUPPORTED,
                        "%s sets a field that opdock %s does not have, at byte %zu; upgrade opdock",
                        name, opdock_version(), i);
        }
    }
    return OPDOCK_OK;
}

#define SIZE_THROUGH(Type, field) (offsetof(Type, field) + sizeof(__typeof__(((Type *)0)->field)))

/* Checks a struct that starts with its size, and whose last field in ABI 1.0 was `last`. */
#define CHECK_STRUCT(given, last, error)                                                           \
    check_struct(#given, given, SIZE_THROUGH(__typeof__(*(given)), last), sizeof *(given), error)

/* Checks such a struct, and copies it into `to`. */
#define READ_STRUCT(to, given, last, error)                                                        \
    (CHECK_STRUCT(given, last, error)                                                              \
         ?: (copy_extended(to, sizeof *(to), given, (given)->struct_size), OPDOCK_OK))
