#include "derived.h"

#include "common/sort.h"
#include "common/values.h"
#include "transpose.h"

/* This is the cache entry of a compact pattern. */
typedef struct Compact {
    int64_t rows;
    char arrays[];
} Compact;

/* These point to where the arrays of a derived pattern lie in its cache entry. */
typedef struct Arrays {
    char *indptr;
    char *row_ids;
    char *indices;
    char *slots;
} Arrays;

static Arrays lay_out(const void *bytes, const Pattern *from, int64_t rows, int64_t row_ids) {
    const int64_t size = OPDOCK_DTYPE_BYTES(from->index_dtype);
    Arrays arrays = {.indptr = (char *)bytes};
    arrays.row_ids = arrays.indptr + (rows + 1) * size;
    arrays.indices = arrays.row_ids + row_ids * size;
    arrays.slots = arrays.indices + from->nnz * size;
    return arrays;
}

/* ---- Transposing --------------------------------------------------------------------------- */

static Pattern transposed_pattern(const Pattern *from, Derivation kind, int64_t rows,
                                  const Arrays *arrays) {
    return (Pattern){.rows = rows,
                     .columns = from->rows,
                     .nnz = from->nnz,
                     .index_dtype = from->index_dtype,
                     .indptr = arrays->indptr,
                     .indices = arrays->indices,
                     .slots = arrays->slots,
                     .row_ids = kind == DERIVED_TRANSPOSE_COMPACT ? arrays->row_ids : NULL,
                     .owner = from->owner,
                     .lineage = lineage_after(from, kind)};
}

static OpdockStatus fill_transpose(void *arg, OpResource *res, void *bytes) {
    const Pattern *pattern = arg;
    const Arrays arrays = lay_out(bytes, pattern, pattern->columns, 0);
    return transpose_entries(res, pattern, pattern->slots, OPDOCK_DTYPE_BYTES(pattern->index_dtype),
                             arrays.indptr, arrays.indices, arrays.slots);
}

OpdockStatus pattern_transpose(OpResource *res, const Pattern *pattern, Pattern *result) {
    const void *bytes = TRY_MEMORY(pattern_derive(
        res, pattern, DERIVED_TRANSPOSE, saturating_add(pattern->columns, 1 + 2 * pattern->nnz),
        OPDOCK_DTYPE_BYTES(pattern->index_dtype), fill_transpose));
    const Arrays arrays = lay_out(bytes, pattern, pattern->columns, 0);
    *result = transposed_pattern(pattern, DERIVED_TRANSPOSE, pattern->columns, &arrays);
    return OPDOCK_OK;
}

OpdockStatus pattern_by_rows(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result) {
    const Pattern stored = pattern_of(matrix);
    *result = stored;
    return stored_by_rows(matrix, transposed) ? OPDOCK_OK : pattern_transpose(res, &stored, result);
}

/* ---- Leaving out empty rows ---------------------------------------------------------------- */

/* Returns a cache entry with room for `most_rows` starts and ids, and `more` indices after them. */
static const Compact *derive_compact(OpResource *res, const Pattern *pattern, Derivation kind,
                                     int64_t most_rows, int64_t more, OpdockCacheFill fill) {
    const int64_t size = OPDOCK_DTYPE_BYTES(pattern->index_dtype);
    const int64_t count = (int64_t)sizeof(Compact) / size + 2 * most_rows + 1 + more;
    return pattern_derive(res, pattern, kind, count, size, fill);
}

static OpdockStatus fill_compact(void *arg, OpResource *res, void *bytes) {
    const Pattern *pattern = arg;
    Compact *compact = bytes;
    const int64_t most_rows = min64(pattern->rows, pattern->nnz);
    char *indptr = compact->arrays;
    char *row_ids = indptr + (most_rows + 1) * OPDOCK_DTYPE_BYTES(pattern->index_dtype);
    int64_t kept = 0;
    for (int64_t row = 0; row < pattern->rows; row++) {
        if (pattern_start(pattern, row) < pattern_start(pattern, row + 1)) {
            opdock_set_index(indptr, pattern->index_dtype, kept, pattern_start(pattern, row));
            opdock_set_index(row_ids, pattern->index_dtype, kept++, pattern_row_id(pattern, row));
        }
    }
    opdock_set_index(indptr, pattern->index_dtype, kept, pattern->nnz);
    compact->rows = kept;
    return OPDOCK_OK;
}

OpdockStatus pattern_compact(OpResource *res, const Pattern *pattern, Pattern *result) {
    const int64_t most_rows = min64(pattern->rows, pattern->nnz);
    const Compact *compact =
        TRY_MEMORY(derive_compact(res, pattern, DERIVED_COMPACT, most_rows, 0, fill_compact));
    *result = *pattern;
    result->rows = compact->rows;
    result->indptr = compact->arrays;
    result->row_ids = compact->arrays + (most_rows + 1) * OPDOCK_DTYPE_BYTES(pattern->index_dtype);
    result->lineage = lineage_after(pattern, DERIVED_COMPACT);
    return OPDOCK_OK;
}

static OpdockStatus fill_transpose_compact(void *arg, OpResource *res, void *bytes) {
    const Pattern *pattern = arg;
    const int64_t nnz = pattern->nnz;
    Pair *entries = TRY_ALLOC(res, nnz, 2 * sizeof *entries);
    int64_t *rows = TRY_ALLOC(res, nnz, sizeof *rows);
    for (int64_t p = 0, row = 0; p < nnz; p++) {
        while (pattern_start(pattern, row + 1) <= p) {
            row++;
        }
        entries[p] = (Pair){pattern_column(pattern, p), p};
        rows[p] = row;
    }
    const Pair *sorted = sort_pairs(entries, nnz);

    Compact *compact = bytes;
    const Arrays arrays = lay_out(compact->arrays, pattern, nnz, nnz);
    const OpdockDType dtype = pattern->index_dtype;
    int64_t kept = 0;
    for (int64_t p = 0; p < nnz; p++) {
        if (p == 0 || sorted[p].key != sorted[p - 1].key) {
            opdock_set_index(arrays.indptr, dtype, kept, p);
            opdock_set_index(arrays.row_ids, dtype, kept++, sorted[p].key);
        }
        opdock_set_index(arrays.indices, dtype, p, rows[sorted[p].item]);
        opdock_set_index(arrays.slots, dtype, p, pattern_slot(pattern, sorted[p].item));
    }
    opdock_set_index(arrays.indptr, dtype, kept, nnz);
    compact->rows = kept;
    return OPDOCK_OK;
}

OpdockStatus pattern_transpose_compact(OpResource *res, const Pattern *pattern, Pattern *result) {
    const int64_t nnz = pattern->nnz;
    if (pattern->columns <= 4 * nnz) { /* a counter for each column costs less than a sort */
        Pattern transposed;
        OPDOCK_TRY(pattern_transpose(res, pattern, &transposed));
        return pattern_compact(res, &transposed, result);
    }
    const Compact *compact = TRY_MEMORY(derive_compact(res, pattern, DERIVED_TRANSPOSE_COMPACT, nnz,
                                                       2 * nnz, fill_transpose_compact));
    const Arrays arrays = lay_out(compact->arrays, pattern, nnz, nnz);
    *result = transposed_pattern(pattern, DERIVED_TRANSPOSE_COMPACT, compact->rows, &arrays);
    return OPDOCK_OK;
}
