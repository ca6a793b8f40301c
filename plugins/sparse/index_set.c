#include "index_set.h"

#include "lines.h"

IndexSet *index_sets(OpResource *res, int64_t count, int64_t limit) {
    IndexSet *sets = res->alloc_cpu(res, count, sizeof *sets);
    const int64_t groups = ceil_div(limit, 64L * 64);
    for (int64_t i = 0; sets && i < count; i++) {
        sets[i] = (IndexSet){.bits = alloc_zeros(res, groups, 64 * sizeof(uint64_t)),
                             .words = alloc_zeros(res, groups, sizeof(uint64_t)),
                             .groups = res->alloc_cpu(res, groups, 2 * sizeof(Pair))};
        if (!sets[i].bits || !sets[i].words || !sets[i].groups) {
            return NULL;
        }
    }
    return sets;
}

/* Gives a word of a bitmap, and clears it. */
SPECIALISED uint64_t take_word(uint64_t *bitmap, int64_t word) {
    const uint64_t bits = bitmap[word];
    bitmap[word] = 0;
    return bits;
}

void index_set_drain(IndexSet set, void *indices, OpdockDType dtype) {
    const Pair *groups = sort_pairs(set.groups, set.num_groups);
    for (int64_t i = 0, count = 0; i < set.num_groups; i++) {
        for (uint64_t words = take_word(set.words, groups[i].key); words; words &= words - 1) {
            const int64_t word = 64 * groups[i].key + __builtin_ctzll(words);
            for (uint64_t bits = take_word(set.bits, word); bits; bits &= bits - 1) {
                opdock_set_index(indices, dtype, count++, 64 * word + __builtin_ctzll(bits));
            }
        }
    }
}
