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

/* The size of a struct in the release in which `field` was its last. */
#define SIZE_THROUGH(Type, field) (offsetof(Type, field) + sizeof(__typeof__(((Type *)0)->field)))

/* Copies a caller's struct that starts with its size. */
#define READ_STRUCT(to, from, error)                                                               \
    ((from)->struct_size < sizeof(uint64_t)                                                        \
         ? FAIL(error, OPDOCK_INVALID, "%s->struct_size is not set; set it to sizeof *%s", #from,  \
                #from)                                                                             \
         : (copy_extended(to, sizeof *(to), from, (from)->struct_size), OPDOCK_OK))

#endif
