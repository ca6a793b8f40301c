/* Walks the stored values of a sparse matrix in storage order:
 *
 *   for (Entry entry = {.position = -1}; next_entry(matrix, &entry);)
 */
#pragma once

#include <opdock/plugin.h>

/* Returns the product of a shape, or INT64_MAX if that overflows. */
static inline int64_t shape_elements(int32_t ndim, const int64_t *shape) {
    int64_t product = 1;
    for (int32_t d = 0; d < ndim; d++) {
        product = __builtin_mul_overflow(product, shape[d], &product) ? INT64_MAX : product;
    }
    return product;
}

/* Counts the rows of a csr matrix, or the columns of a csc one. */
static inline int64_t count_lines(const MXTensor *matrix) {
    return matrix->shape[matrix->stype == OPDOCK_CSC];
}

typedef struct Entry {
    int64_t position; /* This is its place among the stored values. */
    int64_t row;
    int64_t column;
} Entry;

static inline bool next_entry(const MXTensor *matrix, Entry *entry) {
    const MXSparse *pattern = matrix->sparse;
    const int64_t position = ++entry->position;
    if (position >= matrix->count) {
        return false;
    }
    if (matrix->stype == OPDOCK_ROW_SPARSE) {
        const int64_t length = matrix->count / pattern->nnz;
        entry->row = opdock_index(pattern->indices, pattern->index_dtype, position / length);
        entry->column = position % length;
        return true;
    }
    int64_t *outer = matrix->stype == OPDOCK_CSR ? &entry->row : &entry->column;
    int64_t *inner = matrix->stype == OPDOCK_CSR ? &entry->column : &entry->row;
    while (opdock_index(pattern->indptr, pattern->index_dtype, *outer + 1) <= position) {
        ++*outer;
    }
    *inner = opdock_index(pattern->indices, pattern->index_dtype, position);
    return true;
}

/* Returns the place that an entry has among the values of the dense tensor. */
static inline int64_t entry_place(const MXTensor *matrix, Entry entry) {
    return entry.row * shape_elements(matrix->ndim - 1, matrix->shape + 1) + entry.column;
}
