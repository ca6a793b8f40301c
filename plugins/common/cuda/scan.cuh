/* These functions take prefix sums, select numbers by a test, and search ids. */
#pragma once

#include "arrays.cuh"

extern "C" {
#include "common/ids.h"
}

namespace gpu {

/* Replaces each of `count` numbers with the sum of those before it. To get their total too, add one
 * more at the end, of any value. */
OpdockStatus exclusive_scan(OpResource *res, int64_t *numbers, int64_t count);

/* This is some of the numbers below a count. */
struct Selection {
    uint32_t *bits;  /* one for each number */
    int64_t *before; /* the bits that are set in earlier words */
    int64_t *size;   /* in device memory, like the others: see opdock_read_back() */

    __device__ bool has(int64_t i) const {
        return bits[i / WARP] >> (i % WARP) & 1;
    }

    /* Returns how many of them are below i, which may be the count itself. */
    __device__ int64_t rank(int64_t i) const {
        return before[i / WARP] + __popc(bits[i / WARP] & ((1U << (i % WARP)) - 1));
    }
};

template <typename Test>
__global__ void select_kernel(int64_t count, Test test, Selection selection) {
    const int64_t i = thread_number();
    const unsigned word = __ballot_sync(ALL_LANES, i < count && test(i));
    if (i % WARP == 0 && i <= count) {
        selection.bits[i / WARP] = word;
        selection.before[i / WARP] = __popc(word);
    }
}

/* Selects each i below `count` for which test(i), a device lambda, is true. */
template <typename Test>
OpdockStatus select(OpResource *res, int64_t count, Test test, Selection *selection) {
    const int64_t words = count / WARP + 1;
    OPDOCK_TRY(scratch(res, words, &selection->bits));
    OPDOCK_TRY(scratch(res, words + 1, &selection->before));
    selection->size = selection->before + words;
    OPDOCK_TRY(zero_bytes(res, selection->size, sizeof(int64_t)));
    OPDOCK_TRY(opdock_launch(res, select_kernel<Test>, opdock_blocks(words * WARP, THREADS),
                             THREADS, count, test, *selection));
    return exclusive_scan(res, selection->before, words + 1);
}

} // namespace gpu

/* This searches ids in device memory, and waits for the stream. */
FindStrayId find_stray_id_cuda;
