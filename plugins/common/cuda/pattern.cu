#include "pattern.cuh"

#include "scan.cuh"
#include "sort.cuh"

namespace gpu {

/* These tags say what the cache holds. They lie above those of the CPU's patterns. */
enum Derivation : uint64_t {
    ROWS_OF_ENTRIES = uint64_t{0xC0DA} << 48,
    TRANSPOSE,
    COMPACT,
    TRANSPOSE_COMPACT,
};

/* Cuts arrays, one after another, from a block of indices. */
struct Cutter {
    Indices rest;

    Indices take(int64_t count) {
        const Indices taken = rest;
        rest.data = static_cast<char *>(rest.data) + count * OPDOCK_DTYPE_BYTES(rest.dtype);
        return taken;
    }
};

/* Gives a block of `count` indices from the cache. fill(block) writes it if it is not there yet. */
template <typename Fill>
static OpdockStatus derive(OpResource *res, const MXTensor *matrix, uint64_t tag,
                           OpdockDeviceType where, OpdockDType dtype, int64_t count, Indices *block,
                           Fill fill) {
    auto fill_bytes = [&](void *bytes) { return fill(Indices{bytes, dtype}); };
    const auto call_back = [](void *arg, OpResource *, void *bytes) {
        return (*static_cast<decltype(fill_bytes) *>(arg))(bytes);
    };
    const int64_t size = OPDOCK_DTYPE_BYTES(dtype);
    const void *bytes = res->pattern_cache(res, matrix, tag | size << 8, where, count, size,
                                           call_back, &fill_bytes);
    *block = {const_cast<void *>(bytes), dtype};
    return bytes ? OPDOCK_OK : OPDOCK_FAILED;
}

static bool stored_by_rows(const MXTensor *matrix, bool transposed) {
    return (matrix->stype == OPDOCK_CSC) == transposed;
}

static int64_t stored_columns(const MXTensor *matrix) {
    return matrix->shape[matrix->stype == OPDOCK_CSR];
}

Pattern pattern_of(const MXTensor *matrix) {
    const MXSparse *sparse = matrix->sparse;
    return {matrix->shape[matrix->stype == OPDOCK_CSC],
            sparse->nnz,
            indptr_of(matrix),
            indices_of(matrix),
            {sparse->edge_ids, sparse->index_dtype},
            {}};
}

static OpdockStatus write_rows(OpResource *res, Pattern pattern, Indices rows) {
    return opdock_for_each(res, pattern.nnz, [=] __device__(int64_t position) {
        rows.set(position, pattern.row_holding(position));
    });
}

OpdockStatus rows_of_entries(OpResource *res, const MXTensor *matrix, Indices *rows) {
    const Pattern stored = pattern_of(matrix);
    return derive(res, matrix, ROWS_OF_ENTRIES, OPDOCK_CUDA, stored.indptr.dtype, stored.nnz, rows,
                  [&](Indices block) { return write_rows(res, stored, block); });
}

/* ---- Transposing --------------------------------------------------------------------------- */

/* Writes result.indptr, given the row of each entry. */
static OpdockStatus write_indptr(OpResource *res, Indices rows, Pattern result) {
    return opdock_for_each(res, result.rows + 1, [=] __device__(int64_t row) {
        result.indptr.set(row, rows.count_below(row, result.nnz));
    });
}

/* Writes result.indices and result.slots for the transpose, and gives the row of each entry. */
static OpdockStatus sort_by_column(OpResource *res, const MXTensor *matrix, Pattern result,
                                   Indices *rows) {
    const Pattern stored = pattern_of(matrix);
    Sorted sorted;
    OPDOCK_TRY(sort(res, stored.indices, stored.nnz, stored_columns(matrix), &sorted));
    *rows = sorted.keys;
    return opdock_for_each(res, stored.nnz, [=] __device__(int64_t i) {
        const int64_t position = sorted.order[i];
        result.indices.set(i, stored.row_holding(position));
        result.slots.set(i, stored.slots[position]);
    });
}

OpdockStatus pattern_by_rows(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result) {
    *result = pattern_of(matrix);
    if (stored_by_rows(matrix, transposed)) {
        return OPDOCK_OK;
    }
    const int64_t nnz = result->nnz;
    const int64_t rows = stored_columns(matrix);
    const auto lay_out = [&](Cutter block) {
        return Pattern{rows, nnz, block.take(rows + 1), block.take(nnz), block.take(nnz), {}};
    };
    const int64_t count = rows < INT64_MAX - 2 * nnz ? rows + 1 + 2 * nnz : INT64_MAX;
    const auto fill = [&](Indices block) {
        Indices entry_rows;
        OPDOCK_TRY(sort_by_column(res, matrix, lay_out({block}), &entry_rows));
        return write_indptr(res, entry_rows, lay_out({block}));
    };
    Indices cached;
    OPDOCK_TRY(
        derive(res, matrix, TRANSPOSE, OPDOCK_CUDA, result->indptr.dtype, count, &cached, fill));
    *result = lay_out({cached});
    return OPDOCK_OK;
}

OpdockStatus pattern_group(OpResource *res, Indices keys, int64_t count, int64_t groups,
                           Pattern *result) {
    Sorted sorted;
    int64_t *indptr;
    OPDOCK_TRY(scratch(res, groups < INT64_MAX ? groups + 1 : groups, &indptr));
    OPDOCK_TRY(sort(res, keys, count, groups, &sorted));
    *result = {groups, count, {indptr, OPDOCK_INT64}, sorted.order, sorted.order, {}};
    return write_indptr(res, sorted.keys, *result);
}

/* ---- Leaving out empty rows ---------------------------------------------------------------- */

/* Writes result.indptr, result.row_ids and their count, given the row of each entry. */
static OpdockStatus write_runs(OpResource *res, Indices rows, Pattern result, int64_t *count) {
    Selection firsts;
    OPDOCK_TRY(select(
        res, result.nnz, [=] __device__(int64_t i) { return i == 0 || rows[i] != rows[i - 1]; },
        &firsts));
    return opdock_for_each(res, result.nnz + 1, [=] __device__(int64_t i) {
        const int64_t rank = firsts.rank(i);
        if (i == result.nnz) {
            result.indptr.set(rank, i);
            *count = rank;
        } else if (firsts.has(i)) {
            result.indptr.set(rank, i);
            result.row_ids.set(rank, rows[i]);
        }
    });
}

OpdockStatus pattern_compact(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result) {
    const bool turn = !stored_by_rows(matrix, transposed);
    const uint64_t tag = turn ? TRANSPOSE_COMPACT : COMPACT;
    *result = pattern_of(matrix);
    const int64_t nnz = result->nnz;
    /* The row count comes first, with room for an int64. There are no more rows than entries. */
    const auto lay_out = [&](Cutter block) {
        int64_t *count = static_cast<int64_t *>(block.take(2).data);
        result->indptr = block.take(nnz + 1);
        result->row_ids = block.take(nnz);
        if (turn) {
            result->indices = block.take(nnz);
            result->slots = block.take(nnz);
        }
        return count;
    };
    const auto fill = [&](Indices block) {
        int64_t *count = lay_out({block});
        Indices entry_rows;
        OPDOCK_TRY(turn ? sort_by_column(res, matrix, *result, &entry_rows)
                        : rows_of_entries(res, matrix, &entry_rows));
        return write_runs(res, entry_rows, *result, count);
    };
    Indices cached;
    OPDOCK_TRY(derive(res, matrix, tag, OPDOCK_CUDA, result->indptr.dtype, 3 + (turn ? 4 : 2) * nnz,
                      &cached, fill));
    const int64_t *count = lay_out({cached});
    OPDOCK_TRY(derive(res, matrix, tag, OPDOCK_CPU, OPDOCK_INT64, 1, &cached, [&](Indices block) {
        return opdock_read_back(res, count, static_cast<int64_t *>(block.data));
    }));
    result->rows = *static_cast<const int64_t *>(cached.data);
    return OPDOCK_OK;
}

} // namespace gpu
