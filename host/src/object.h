/* What the host's objects have in common: reference counts, arenas, and structs that may have come
 * from another release's header. */
#ifndef OPDOCK_HOST_OBJECT_H
#define OPDOCK_HOST_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

typedef _Atomic int64_t References;

static inline void references_add(References *count) {
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

/* Whether that was the last one. */
static inline bool references_drop(References *count) {
    return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

/* Zeroed allocations that are all freed together. A NULL list is an empty arena. */
typedef struct Arena {
    struct Arena *next;
    max_align_t bytes[];
} Arena;

static inline void *arena_zeros(Arena **arena, size_t bytes) {
    Arena *piece = calloc(1, sizeof *piece + bytes);
    if (!piece) {
        return NULL;
    }
    piece->next = *arena;
    *arena = piece;
    return piece->bytes;
}

static inline char *arena_text(Arena **arena, const char *text, size_t length) {
    char *copy = arena_zeros(arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

static inline void arena_free(Arena *arena) {
    while (arena) {
        Arena *next = arena->next;
        free(arena);
        arena = next;
    }
}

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

/* Checks a caller's struct that starts with its size, and in its first release ended with `last`.
 */
#define CHECK_STRUCT(given, last, error)                                                           \
    check_struct(#given, given,                                                                    \
                 offsetof(__typeof__(*(given)), last) + sizeof(__typeof__((given)->last)),         \
                 sizeof *(given), error)

/* Also copies it. */
#define READ_STRUCT(to, given, last, error)                                                        \
    (CHECK_STRUCT(given, last, error)                                                              \
         ?: (copy_extended(to, sizeof *(to), given, (given)->struct_size), OPDOCK_OK))

#endif
