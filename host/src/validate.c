#include "validate.h"

/* Counts in blocks, so that the sum can have 32-bit lanes too. */
enum { BLOCK = 1 << 30 };

static int64_t count_descents(const void *array, OpdockDType dtype, int64_t count, bool strict) {
    int64_t total = 0;
    for (int64_t start = 1; start < count; start += BLOCK) {
        const int64_t end = count - start < BLOCK ? count : start + BLOCK;
        int32_t found = 0;
        if (dtype == OPDOCK_INT32) {
            const int32_t *items = array;
            for (int64_t i = start; i < end; i++) {
                found += strict ? items[i] < items[i - 1] : items[i] <= items[i - 1];
            }
        } else {
            const int64_t *items = array;
            for (int64_t i = start; i < end; i++) {
                found += strict ? items[i] < items[i - 1] : items[i] <= items[i - 1];
            }
        }
        total += found;
    }
    return total;
}

/* An element is outside exactly if it or its distance from the last place has the sign bit. */
static bool all_within(const void *array, OpdockDType dtype, int64_t count, int64_t limit) {
    if (dtype == OPDOCK_INT32) {
        const uint32_t *items = array;
        const uint32_t last = limit > INT32_MAX ? INT32_MAX : (uint32_t)(limit - 1);
        uint32_t signs = 0;
        for (int64_t i = 0; i < count; i++) {
            signs |= items[i] | (last - items[i]);
        }
        return !(signs >> 31);
    }
    const uint64_t *items = array;
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) {
        signs |= items[i] | (limit - 1 - items[i]);
    }
    return !(signs >> 63);
}

OpdockStatus validate_range(const char *name, const void *array, OpdockDType dtype, int64_t count,
                            int64_t limit, const char *counted, OpdockError *error) {
    if (all_within(array, dtype, count, limit)) {
        return OPDOCK_OK;
    }
    int64_t i = 0;
    while (i < count - 1 && (uint64_t)index_at(array, dtype, i) < (uint64_t)limit) {
        i++;
    }
    return FAIL(error, OPDOCK_INVALID,
                "%s[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " %s", name, i,
                index_at(array, dtype, i), limit, counted);
}

static OpdockStatus validate_indptr(const MXSparse *sparse, int64_t lines, OpdockError *error) {
    if (line_start(sparse, 0) != 0) {
        return FAIL(error, OPDOCK_INVALID, "indptr[0] is %" PRId64 "; it must be 0",
                    line_start(sparse, 0));
    }
    if (count_descents(sparse->indptr, sparse->index_dtype, lines + 1, true)) {
        int64_t i = 1;
        while (i < lines && line_start(sparse, i) >= line_start(sparse, i - 1)) {
            i++;
        }
        return FAIL(error, OPDOCK_INVALID,
                    "indptr[%" PRId64 "] is %" PRId64 ", less than the %" PRId64 " before it", i,
                    line_start(sparse, i), line_start(sparse, i - 1));
    }
    if (line_start(sparse, lines) != sparse->nnz) {
        return FAIL(error, OPDOCK_INVALID,
                    "indptr ends at %" PRId64 ", but there are %" PRId64 " indices",
                    line_start(sparse, lines), sparse->nnz);
    }
    return OPDOCK_OK;
}

OpdockStatus validate_bounds(const MXTensor *tensor, const MXSparse *sparse, OpdockError *error) {
    if (tensor->stype != OPDOCK_ROW_SPARSE) {
        OPDOCK_TRY(validate_indptr(sparse, lines_of(tensor), error));
    }
    return validate_range("indices", sparse->indices, sparse->index_dtype, sparse->nnz,
                          index_limit_of(tensor), tensor->stype == OPDOCK_CSR ? "columns" : "rows",
                          error);
}

/* They ascend within lines if every descent in the whole array is at the start of one. */
bool indices_ascend(const MXSparse *sparse, int64_t lines, bool repeats) {
    int64_t descents = count_descents(sparse->indices, sparse->index_dtype, sparse->nnz, repeats);
    for (int64_t line = 1; line < lines; line++) {
        const int64_t start = line_start(sparse, line);
        if (start > line_start(sparse, line - 1) && start < sparse->nnz) {
            descents -= index_at(sparse->indices, sparse->index_dtype, start) + repeats <=
                        index_at(sparse->indices, sparse->index_dtype, start - 1);
        }
    }
    return descents == 0;
}

OpdockStatus validate_pattern(const MXTensor *tensor, OpdockError *error) {
    const MXSparse *sparse = tensor->sparse;
    OPDOCK_TRY(validate_bounds(tensor, sparse, error));
    if (indices_ascend(sparse, lines_of(tensor), false)) {
        return OPDOCK_OK;
    }
    for (int64_t line = 0, i = 1; i < sparse->nnz; i++) {
        while (line_start(sparse, line + 1) <= i) {
            line++;
        }
        const int64_t index = index_at(sparse->indices, sparse->index_dtype, i);
        const int64_t before = index_at(sparse->indices, sparse->index_dtype, i - 1);
        if (i > line_start(sparse, line) && index <= before) {
            error_set(error, OPDOCK_INVALID,
                      "indices[%" PRId64 "] is %" PRId64 " after %" PRId64
                      "; they must ascend strictly",
                      i, index, before);
            if (sparse->indptr) {
                error_append(error, " within %s %" PRId64,
                             tensor->stype == OPDOCK_CSR ? "row" : "column", line);
            }
            break;
        }
    }
    return OPDOCK_INVALID;
}
