#include "pattern.h"

#include "common/values.h"

const void *pattern_derive(OpResource *res, const Pattern *pattern, Derivation kind, int64_t count,
                           int64_t item_size, OpdockCacheFill fill) {
    if (pattern->owner) {
        return res->pattern_cache(res, pattern->owner, lineage_after(pattern, kind), OPDOCK_CPU,
                                  count, item_size, fill, (void *)pattern);
    }
    void *bytes = res->alloc_cpu(res, count, item_size);
    return bytes && fill((void *)pattern, res, bytes) == OPDOCK_OK ? bytes : NULL;
}

Pattern pattern_of(const MXTensor *matrix) {
    const bool csc = matrix->stype == OPDOCK_CSC;
    return (Pattern){.rows = matrix->shape[csc],
                     .columns = matrix->shape[!csc],
                     .nnz = matrix->sparse->nnz,
                     .index_dtype = matrix->sparse->index_dtype,
                     .indptr = matrix->sparse->indptr,
                     .indices = matrix->sparse->indices,
                     .slots = matrix->sparse->edge_ids,
                     .owner = matrix};
}

OpdockStatus pattern_full(OpResource *res, int64_t rows, int64_t columns, Pattern *result) {
    const int64_t nnz = rows * columns;
    const OpdockDType dtype = (nnz | rows | columns) <= INT32_MAX ? OPDOCK_INT32 : OPDOCK_INT64;
    void *indptr = TRY_ALLOC(res, saturating_add(rows, 1), OPDOCK_DTYPE_BYTES(dtype));
    void *indices = TRY_ALLOC(res, nnz, OPDOCK_DTYPE_BYTES(dtype));
    for (int64_t row = 0; row < rows; row++) {
        opdock_set_index(indptr, dtype, row, row * columns);
        for (int64_t column = 0; column < columns; column++) {
            opdock_set_index(indices, dtype, row * columns + column, column);
        }
    }
    opdock_set_index(indptr, dtype, rows, nnz);
    *result = (Pattern){.rows = rows,
                        .columns = columns,
                        .nnz = nnz,
                        .index_dtype = dtype,
                        .indptr = indptr,
                        .indices = indices};
    return OPDOCK_OK;
}
