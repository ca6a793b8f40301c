/* These are the two products of a pattern with dense rows, in float32 or float64: the counterparts
 * of spmm.h and sddmm.h in common/products. Both use vector loads where width and alignment allow.
 */
#pragma once

#include "pattern.cuh"

namespace gpu {

/* out[row] = the sum of weights[slot] source[index] over the row's entries. */
struct Spmm {
    OpdockDType dtype;
    int64_t width;       /* of the rows of `source` and `out` */
    const void *weights; /* NULL for ones */
    const void *source;
    void *out;
    /* A row is this many equal parts, each with a weight of its own. If there are several, `width`
     * is below 2^31. */
    int64_t heads = 1;
    bool mean = false; /* whether to divide each row by the number of its entries */
};

OpdockStatus spmm(OpResource *res, const Pattern &pattern, const Spmm &sum);

/* out[slots[i]] = the dot product of left[left_rows[i]] and right[right_rows[i]]. */
struct Sddmm {
    OpdockDType dtype;
    int64_t width;
    int64_t count;
    const void *left;
    Indices left_rows;
    const void *right;
    Indices right_rows;
    void *out;
    Indices slots;
    int64_t heads = 1; /* a row is this many equal parts, each with a product of its own */
};

OpdockStatus sddmm(OpResource *res, const Sddmm &dot);

} // namespace gpu
