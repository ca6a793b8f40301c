#include "renumber.h"

#include "common/sort.h"

/* The lines of a block share one array of indices, if they have any. */
static int64_t count_indices(const Lines *lines) {
    return lines->count == 0 ? 0 : lines->indptr ? lines->count : lines->width;
}

/* Sorting gives each index of `lines` its rank, and lists the distinct ones. */
static OpdockStatus rank_indices(OpResource *res, Lines *lines) {
    const int64_t count = count_indices(lines);
    Pair *pairs = TRY_ALLOC(res, count, 2 * sizeof *pairs);
    int64_t *used = TRY_ALLOC(res, count, sizeof *used);
    void *ranks = TRY_ALLOC(res, count, OPDOCK_DTYPE_BYTES(lines->index_dtype));
    for (int64_t p = 0; p < count; p++) {
        pairs[p] = (Pair){opdock_index(lines->indices, lines->index_dtype, p), p};
    }
    pairs = sort_pairs(pairs, count);
    int64_t distinct = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || pairs[i].key != pairs[i - 1].key) {
            used[distinct++] = pairs[i].key;
        }
        opdock_set_index(ranks, lines->index_dtype, pairs[i].item, distinct - 1);
    }
    lines->indices = ranks;
    lines->length = distinct + 1;
    lines->originals = used;
    return OPDOCK_OK;
}

static OpdockStatus look_up_ranks(OpResource *res, Lines *lines, const int64_t *used,
                                  int64_t distinct) {
    const int64_t count = count_indices(lines);
    const OpdockDType dtype = lines->index_dtype;
    void *ranks = TRY_ALLOC(res, count, OPDOCK_DTYPE_BYTES(dtype));
    for (int64_t p = 0; p < count; p++) {
        const int64_t index = opdock_index(lines->indices, dtype, p);
        const int64_t rank = bisect(used, OPDOCK_INT64, distinct, index);
        opdock_set_index(ranks, dtype, p, rank < 0 ? distinct : rank);
    }
    lines->indices = ranks;
    lines->length = distinct + 1;
    return OPDOCK_OK;
}

OpdockStatus renumber_if_long(OpResource *res, Lines *lines, Lines *other) {
    if (!is_mostly_unused(lines->length, lines->count + (other ? other->count : 0))) {
        return OPDOCK_OK;
    }
    OPDOCK_TRY(rank_indices(res, lines));
    return other ? look_up_ranks(res, other, lines->originals, lines->length - 1) : OPDOCK_OK;
}
