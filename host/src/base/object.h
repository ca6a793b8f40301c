/* The host's objects manage their lifetimes with reference counts and arenas. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef _Atomic int64_t References;

static inline void references_add(References *count) {
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

/* Returns whether that was the last reference. */
static inline bool references_drop(References *count) {
    return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

/* An arena is a list of zeroed allocations that are freed together. NULL is an empty one. */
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
