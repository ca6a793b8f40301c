#include "index_set.h"

OpdockStatus index_sets(OpResource *res, int64_t count, int64_t limit, IndexSet **sets) {
    *sets = TRY_ALLOC(res, count, sizeof **sets);
    const int64_t groups = ceil_div(limit, 64L * 64);
    for (int64_t i = 0; i < count; i++) {
        (*sets)[i] = (IndexSet){.bits = TRY_ZEROS(res, groups, 64 * sizeof(uint64_t)),
                                .words = TRY_ZEROS(res, groups, sizeof(uint64_t)),
                                .groups = TRY_ALLOC(res, groups, 2 * sizeof(Pair))};
    }
    return OPDOCK_OK;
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
