#include "pattern.h"

#include "common/values.h"
#include "transpose.h"

enum { RADIX_BITS = 8, RADIX = 1 << RADIX_BITS };

/* The cache entry of a compact pattern. */
typedef struct Compact {
    int64_t rows;
    char arrays[];
} Compact;

/* Where the arrays of a derived pattern lie in its cache entry. */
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

static uint64_t lineage_after(const Pattern *pattern, Derivation kind) {
    return pattern->lineage << 4 | kind;
}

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

OpdockStatus pattern_by_rows(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result) {
    const Pattern stored = pattern_of(matrix);
    *result = stored;
    return stored_by_rows(matrix, transposed) ? OPDOCK_OK : pattern_transpose(res, &stored, result);
}

OpdockStatus pattern_full(OpResource *res, int64_t rows, int64_t columns, Pattern *result) {
    const int64_t nnz = rows * columns;
    const OpdockDType dtype = (nnz | rows | columns) <= INT32_MAX ? OPDOCK_INT32 : OPDOCK_INT64;
    void *indptr = res->alloc_cpu(res, saturating_add(rows, 1), OPDOCK_DTYPE_BYTES(dtype));
    void *indices = res->alloc_cpu(res, nnz, OPDOCK_DTYPE_BYTES(dtype));
    if (!indptr || !indices) {
        return OPDOCK_NO_MEMORY;
    }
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
    const void *bytes = pattern_derive(res, pattern, DERIVED_TRANSPOSE,
                                       saturating_add(pattern->columns, 1 + 2 * pattern->nnz),
                                       OPDOCK_DTYPE_BYTES(pattern->index_dtype), fill_transpose);
    if (!bytes) {
        return OPDOCK_NO_MEMORY;
    }
    const Arrays arrays = lay_out(bytes, pattern, pattern->columns, 0);
    *result = transposed_pattern(pattern, DERIVED_TRANSPOSE, pattern->columns, &arrays);
    return OPDOCK_OK;
}

/* ---- Leaving out empty rows ---------------------------------------------------------------- */

/* A cache entry with room for `most_rows` starts and ids, and `more` indices after them. */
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
        derive_compact(res, pattern, DERIVED_COMPACT, most_rows, 0, fill_compact);
    if (!compact) {
        return OPDOCK_NO_MEMORY;
    }
    *result = *pattern;
    result->rows = compact->rows;
    result->indptr = compact->arrays;
    result->row_ids = compact->arrays + (most_rows + 1) * OPDOCK_DTYPE_BYTES(pattern->index_dtype);
    result->lineage = lineage_after(pattern, DERIVED_COMPACT);
    return OPDOCK_OK;
}

typedef struct Entry {
    int64_t row;
    int64_t column;
    int64_t slot;
} Entry;

/* A stable radix sort by column, between two arrays. Returns the one that holds the result. */
static const Entry *sort_by_column(Entry *entries, Entry *spare, int64_t count, int64_t columns) {
    for (int shift = 0; shift < 63 && (columns - 1) >> shift > 0; shift += RADIX_BITS) {
        int64_t next[RADIX + 1] = {0};
        for (int64_t i = 0; i < count; i++) {
            next[(entries[i].column >> shift & (RADIX - 1)) + 1]++;
        }
        for (int digit = 1; digit < RADIX; digit++) {
            next[digit] += next[digit - 1];
        }
        for (int64_t i = 0; i < count; i++) {
            spare[next[entries[i].column >> shift & (RADIX - 1)]++] = entries[i];
        }
        Entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static OpdockStatus fill_transpose_compact(void *arg, OpResource *res, void *bytes) {
    const Pattern *pattern = arg;
    const int64_t nnz = pattern->nnz;
    Entry *entries = res->alloc_cpu(res, nnz, 2 * sizeof(Entry));
    if (!entries) {
        return OPDOCK_NO_MEMORY;
    }
    for (int64_t p = 0, row = 0; p < nnz; p++) {
        while (pattern_start(pattern, row + 1) <= p) {
            row++;
        }
        entries[p] = (Entry){row, pattern_column(pattern, p), pattern_slot(pattern, p)};
    }
    const Entry *sorted = sort_by_column(entries, entries + nnz, nnz, pattern->columns);

    Compact *compact = bytes;
    const Arrays arrays = lay_out(compact->arrays, pattern, nnz, nnz);
    const OpdockDType dtype = pattern->index_dtype;
    int64_t kept = 0;
    for (int64_t p = 0; p < nnz; p++) {
        if (p == 0 || sorted[p].column != sorted[p - 1].column) {
            opdock_set_index(arrays.indptr, dtype, kept, p);
            opdock_set_index(arrays.row_ids, dtype, kept++, sorted[p].column);
        }
        opdock_set_index(arrays.indices, dtype, p, sorted[p].row);
        opdock_set_index(arrays.slots, dtype, p, sorted[p].slot);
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
    const Compact *compact = derive_compact(res, pattern, DERIVED_TRANSPOSE_COMPACT, nnz, 2 * nnz,
                                            fill_transpose_compact);
    if (!compact) {
        return OPDOCK_NO_MEMORY;
    }
    const Arrays arrays = lay_out(compact->arrays, pattern, nnz, nnz);
    *result = transposed_pattern(pattern, DERIVED_TRANSPOSE_COMPACT, compact->rows, &arrays);
    return OPDOCK_OK;
}
