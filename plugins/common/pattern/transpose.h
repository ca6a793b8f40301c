/* These transposes write into memory that the caller provides, for values of any size. */
#pragma once

#include "pattern.h"

/* Writes the `indptr` (columns + 1) and `indices` (nnz) of the transposed pattern. Entry p takes
 * values[p], of `size` bytes, to its new place in `moved`; without `values` it takes p, as an
 * index. The pattern's slots are not read. */
OpdockStatus transpose_entries(OpResource *res, const Pattern *pattern, const void *values,
                               int64_t size, void *indptr, void *indices, void *moved);

/* Sets to (columns x rows) = the transpose of from (rows x columns), for elements of `size`
 * bytes. */
OpdockStatus transpose_dense(OpResource *res, void *to, const void *from, int64_t rows,
                             int64_t columns, int64_t size);
