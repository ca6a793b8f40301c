#pragma once

#include <stdint.h>

typedef struct Pair {
    int64_t key; /* not negative */
    int64_t item;
} Pair;

/* Sorts stably by key, in linear time. `pairs` has room for twice `count`, and the result, which is
 * returned, lies in one half of that. */
Pair *sort_pairs(Pair *pairs, int64_t count);
