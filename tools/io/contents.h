/* Readers fill Contents as the data arrives, and never allocate on a header's claim alone. */
#pragma once

#include "io.h"

/* A sparse matrix may have so many more rows (for csc, columns) than entries. Each takes memory,
 * though nothing in the file stands behind it. */
#define MAX_EMPTY_ROWS ((int64_t)1 << 27)
OpdockStatus contents_check_empty_rows(const Contents *contents, int64_t count, OpdockError *error);

/* Sets the shape and stype of a sparse matrix that is to have up to `count` entries. */
OpdockStatus contents_start_sparse(Contents *contents, OpdockStorage stype, int64_t rows,
                                   int64_t columns, int64_t count, OpdockError *error);

/* Sets *count to the product of the shape, unless its values could never fit in memory. */
OpdockStatus contents_dense_count(const Contents *contents, int64_t *count, OpdockError *error);

/* Resizes the arrays to hold `capacity` values or entries. */
OpdockStatus contents_reserve(Contents *contents, int64_t capacity, OpdockError *error);

/* Makes room for `needed` of the `claimed` values or entries, in doubling steps. */
OpdockStatus contents_grow(Contents *contents, int64_t *capacity, int64_t needed, int64_t claimed,
                           OpdockError *error);

/* Reorders dense values that were stored with the first axis running fastest. */
OpdockStatus contents_from_column_major(Contents *contents, OpdockError *error);

static inline char *contents_value(const Contents *contents, int64_t i) {
    return (char *)contents->values + i * OPDOCK_DTYPE_BYTES(contents->dtype);
}
