#include "random_pattern.h"

static int64_t below(uint64_t seed, int64_t i, int64_t limit) {
    return (int64_t)(opdock_uniform(seed, i) * (double)limit);
}

Pattern random_pattern(OpResource *res, uint64_t seed, PatternShape shape) {
    const OpdockDType dtype = shape.index_dtype;
    void *indptr = res->alloc_cpu(res, shape.rows + 1, OPDOCK_DTYPE_BYTES(dtype));
    int64_t nnz = 0;
    for (int64_t row = 0; row < shape.rows; row++) {
        opdock_set_index(indptr, dtype, row, nnz);
        nnz += shape.long_row && row % 5 == 0 ? shape.long_row
                                              : below(seed, -1 - row, shape.longest + 1);
    }
    opdock_set_index(indptr, dtype, shape.rows, nnz);
    void *indices = res->alloc_cpu(res, nnz, OPDOCK_DTYPE_BYTES(dtype));
    void *slots = shape.slots ? res->alloc_cpu(res, nnz, OPDOCK_DTYPE_BYTES(dtype)) : NULL;
    for (int64_t p = 0; p < nnz; p++) {
        opdock_set_index(indices, dtype, p, below(seed, p, shape.columns));
        if (slots) {
            opdock_set_index(slots, dtype, p, (p * 1000003 + 1) % nnz); /* a prime */
        }
    }
    return (Pattern){.rows = shape.rows,
                     .columns = shape.columns,
                     .nnz = nnz,
                     .index_dtype = dtype,
                     .indptr = indptr,
                     .indices = indices,
                     .slots = slots};
}

MXTensor random_values(OpResource *res, uint64_t seed, OpdockDType dtype, int64_t count) {
    char *block = res->alloc_cpu(res, count + 1, OPDOCK_DTYPE_BYTES(dtype));
    const MXTensor values = {
        .data = block + OPDOCK_DTYPE_BYTES(dtype), .count = count, .dtype = dtype};
    for (int64_t i = 0; i < count; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        opdock_set_value(&values, i, (double)(seed >> 11) * 0x1p-52 - 1);
    }
    return values;
}
