/* out[slot(p)] = by_row[row(p)] . by_column[column(p)] for each entry p, where both operands are
 * rows of `width` values: a dense product, sampled at a pattern. */
#ifndef OPDOCK_COMMON_PRODUCTS_SDDMM_H
#define OPDOCK_COMMON_PRODUCTS_SDDMM_H

#include "common/pattern/pattern.h"

typedef struct Sddmm {
    OpdockIsa isa;
    OpdockDType dtype; /* float32 or float64 */
    int64_t width;
    /* A row is this many equal parts, and each entry gets a product for each. 0 means 1. */
    int64_t heads;
    const void *by_row;    /* rows x width */
    const void *by_column; /* columns x width */
    void *out;             /* nnz x heads; all of it is written */
} Sddmm;

/* As for spmm(), a caller may swap in other `indices` and `slots`. */
OpdockStatus sddmm(OpResource *res, const Pattern *pattern, const Sddmm *dot);

#endif
