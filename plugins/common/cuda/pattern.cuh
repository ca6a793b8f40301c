/* A Pattern is read row by row in device memory, like that of common/pattern/pattern.h. What is
 * derived from a tensor's pattern goes into the host's cache, so a prepared tensor pays once. */
#pragma once

#include "arrays.cuh"

namespace gpu {

struct Pattern {
    int64_t rows;
    int64_t nnz;
    Indices indptr;
    Indices indices;
    Indices slots;   /* each entry's position in the tensor, or in a graph its edge number */
    Indices row_ids; /* the number that each row had before empty ones were left out */

    __device__ int64_t row_holding(int64_t position) const {
        return indptr.count_below(position + 1, rows) - 1;
    }

    /* Returns the row that had the number `id`. It is negative if `id` is, or if that row was left
     * out. */
    __device__ int64_t find_row(int64_t id) const {
        if (!row_ids.data) {
            return id;
        }
        const int64_t row = row_ids.count_below(id, rows);
        return row < rows && row_ids[row] == id ? row : -1;
    }
};

/* Returns the pattern of a csr or csc tensor as it is stored, so that a csc's columns are its
 * rows. */
Pattern pattern_of(const MXTensor *matrix);

/* Gives the rows of a csr or csc matrix, or if `transposed`, its columns. Repeats keep their
 * order. */
OpdockStatus pattern_by_rows(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result);

/* Gives only the rows or columns that have entries, at a cost that does not grow with them. Unless
 * the answer is cached, this waits for the stream to learn how many are left. */
OpdockStatus pattern_compact(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result);

/* Gives the row of pattern_of(matrix) that holds each position. */
OpdockStatus rows_of_entries(OpResource *res, const MXTensor *matrix, Indices *rows);

/* Groups the numbers below `count` by their keys, which lie in [0, groups). Row k of the result has
 * each i with keys[i] = k as an index, in ascending order. This is how a sum scatters without
 * atomics. The result is scratch. */
OpdockStatus pattern_group(OpResource *res, Indices keys, int64_t count, int64_t groups,
                           Pattern *result);

} // namespace gpu
