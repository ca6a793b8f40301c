/* The two products of a pattern with dense rows, in float32 or float64: the counterparts of
 * common/row_sum.h and common/entry_dot.h. Both use vector loads where width and alignment allow.
 */
#ifndef OPDOCK_COMMON_CUDA_PRODUCTS_CUH
#define OPDOCK_COMMON_CUDA_PRODUCTS_CUH

#include "pattern.cuh"

namespace gpu {

/* out[row] = the sum of weights[slot] source[index] over the row's entries. */
struct RowSum {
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

OpdockStatus row_sum(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                     const RowSum &sum);

/* out[slots[i]] = the dot product of left[left_rows[i]] and right[right_rows[i]]. */
struct EntryDot {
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

OpdockStatus entry_dot(OpResource *res, const EntryDot &dot);

} // namespace gpu

#endif
