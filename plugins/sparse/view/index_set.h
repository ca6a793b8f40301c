/* An IndexSet gives its indices back in ascending order, at a cost that follows their number and
 * not their range. It is a bitmap, a second one that says which words of the first are in use, and
 * a list of the words in use in the second. */
#pragma once

#include "common/sort.h"
#include "common/values.h"

/* A caller fills a copy, which can live in registers. Once that is emptied, the original is valid
 * again. */
typedef struct IndexSet {
    uint64_t *bits;
    uint64_t *words;
    Pair *groups;
    int64_t num_groups;
} IndexSet;

/* Makes empty sets for indices below `limit`, in scratch. */
OpdockStatus index_sets(OpResource *res, int64_t count, int64_t limit, IndexSet **sets);

SPECIALISED void index_set_add(IndexSet *set, int64_t index) {
    const int64_t word = index >> 6;
    const uint64_t words = set->words[word >> 6];
    set->bits[word] |= (uint64_t)1 << (index & 63);
    set->words[word >> 6] = words | (uint64_t)1 << (word & 63);
    if (!words) {
        set->groups[set->num_groups++].key = word >> 6;
    }
}

/* Writes the indices in order, and empties the set. */
void index_set_drain(IndexSet set, void *indices, OpdockDType dtype);
