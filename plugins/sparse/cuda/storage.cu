/* cast_storage and transpose run here on a GPU. A "block" is a tensor of whole rows, dense or
 * row_sparse. */
#include "common/cuda/pattern.cuh"
#include "common/cuda/scan.cuh"

extern "C" {
#include "common/values.h"
#include "hooks.h"
}

namespace {

bool is_block(const MXTensor *tensor) {
    return tensor->stype == OPDOCK_DENSE || tensor->stype == OPDOCK_ROW_SPARSE;
}

struct Block {
    gpu::Values values;
    gpu::Indices row_ids;
    int64_t rows; /* stored */
    int64_t length;
    uint64_t magnitude;

    /* Returns where the values of `row` begin. The block must store that row. */
    __device__ int64_t start_of(int64_t row) const {
        return (row_ids.data ? row_ids.count_below(row, rows) : row) * length;
    }

    __device__ bool is_nonzero(int64_t i) const {
        uint64_t halves[2] = {0, 0};
        gpu::Values{halves, values.size}.copy(0, values, i);
        return (halves[0] | halves[1]) & magnitude;
    }
};

Block block_of(const MXTensor *tensor) {
    const int64_t rows = tensor->sparse ? tensor->sparse->nnz : tensor->shape[0];
    return {gpu::values_of(tensor), gpu::indices_of(tensor), rows, tensor->count / max64(1, rows),
            magnitude_bits(tensor->dtype)};
}

/* ---- Between csr and csc ------------------------------------------------------------------- */

OpdockStatus recompress(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    const gpu::Values from = gpu::values_of(source_of(call));
    MXTensor *to = result_of(call);
    gpu::Pattern turned;
    OPDOCK_TRY(call->input_grads ? OPDOCK_OK : res->alloc_sparse(res, to, x->sparse->nnz));
    OPDOCK_TRY(gpu::pattern_by_rows(res, x, x->stype == OPDOCK_CSR, &turned));
    if (call->input_grads) {
        return gpu::move_values(res, gpu::values_of(to), turned.slots, from, {}, turned.nnz);
    }
    OPDOCK_TRY(gpu::copy_indices(res, gpu::indptr_of(to), turned.indptr, turned.rows + 1));
    OPDOCK_TRY(gpu::copy_indices(res, gpu::indices_of(to), turned.indices, turned.nnz));
    return gpu::move_values(res, gpu::values_of(to), {}, from, turned.slots, turned.nnz);
}

/* ---- Patterns ------------------------------------------------------------------------------ */

/* Sizes a row_sparse result for the rows of x that hold something but zeros, or for its columns. */
OpdockStatus keep_nonzero_lines(OpResource *res, const MXTensor *x, bool columns, MXTensor *out) {
    const Block block = block_of(x);
    const int64_t lines = x->count == 0 ? 0 : columns ? block.length : block.rows;
    bool *wanted;
    OPDOCK_TRY(gpu::scratch(res, lines, &wanted));
    OPDOCK_TRY(gpu::zero_bytes(res, wanted, lines));
    OPDOCK_TRY(opdock_for_each(res, x->count, [=] __device__(int64_t i) {
        if (block.is_nonzero(i)) {
            wanted[columns ? i % block.length : i / block.length] = true;
        }
    }));
    gpu::Selection kept;
    int64_t count;
    OPDOCK_TRY(gpu::select(
        res, lines, [=] __device__(int64_t line) { return wanted[line]; }, &kept));
    OPDOCK_TRY(opdock_read_back(res, kept.size, &count));
    OPDOCK_TRY(res->alloc_sparse(res, out, count));
    const gpu::Indices row_ids = gpu::indices_of(out);
    return opdock_for_each(res, lines, [=] __device__(int64_t line) {
        if (kept.has(line)) {
            row_ids.set(kept.rank(line), line);
        }
    });
}

/* Sizes a csr or csc result for a dense matrix's values but zeros, or for all that a row_sparse one
 * stores. They are numbered here in the result's order. */
OpdockStatus keep_entries(OpResource *res, const MXTensor *x, MXTensor *out) {
    const Block block = block_of(x);
    const bool csr = out->stype == OPDOCK_CSR;
    const bool keep_all = x->sparse != nullptr;
    gpu::Selection kept;
    OPDOCK_TRY(gpu::select(
        res, x->count,
        [=] __device__(int64_t i) {
            return keep_all ||
                   block.is_nonzero(csr ? i : i % block.rows * block.length + i / block.rows);
        },
        &kept));
    int64_t count = x->count;
    OPDOCK_TRY(keep_all ? OPDOCK_OK : opdock_read_back(res, kept.size, &count));
    OPDOCK_TRY(res->alloc_sparse(res, out, count));
    const gpu::Indices indptr = gpu::indptr_of(out);
    const gpu::Indices indices = gpu::indices_of(out);
    const int64_t rows = block.length > 0 ? block.rows : 0;
    OPDOCK_TRY(opdock_for_each(res, x->shape[!csr] + 1, [=] __device__(int64_t line) {
        indptr.set(line, kept.rank(csr ? block.start_of(line) : line * rows));
    }));
    return opdock_for_each(res, x->count, [=] __device__(int64_t i) {
        if (kept.has(i)) {
            indices.set(kept.rank(i), csr ? i % block.length : block.row_ids[i % block.rows]);
        }
    });
}

OpdockStatus make_pattern(OpResource *res, const MXTensor *x, MXTensor *out) {
    if (is_block(x)) {
        return is_block(out) ? keep_nonzero_lines(res, x, false, out) : keep_entries(res, x, out);
    }
    gpu::Pattern rows;
    OPDOCK_TRY(gpu::pattern_compact(res, x, false, &rows));
    OPDOCK_TRY(res->alloc_sparse(res, out, rows.rows));
    return gpu::copy_indices(res, gpu::indices_of(out), rows.row_ids, rows.rows);
}

/* ---- Values -------------------------------------------------------------------------------- */

/* Writes all of `to`, from a tensor of another storage type. One of the two is a block, which
 * stores all that the other stores. */
OpdockStatus copy_shared(OpResource *res, const MXTensor *from, const MXTensor *to) {
    const bool narrowing = from->stype == OPDOCK_DENSE || !is_block(to);
    const MXTensor *part = narrowing ? to : from;
    const Block whole = block_of(narrowing ? from : to);
    const gpu::Values values = gpu::values_of(part);
    const gpu::Indices indices = gpu::indices_of(part);
    const gpu::Pattern pattern = is_block(part) ? gpu::Pattern{} : gpu::pattern_of(part);
    const OpdockStorage stype = part->stype;
    OPDOCK_TRY(narrowing ? OPDOCK_OK : gpu::zero_values(res, to));
    return opdock_for_each(res, part->count, [=] __device__(int64_t i) {
        int64_t place;
        if (stype == OPDOCK_ROW_SPARSE) {
            place = whole.start_of(indices[i / whole.length]) + i % whole.length;
        } else {
            const int64_t line = pattern.row_holding(i);
            place = stype == OPDOCK_CSR ? whole.start_of(line) + indices[i]
                                        : whole.start_of(indices[i]) + line;
        }
        if (narrowing) {
            values.copy(i, whole.values, place);
        } else {
            whole.values.copy(place, values, i);
        }
    });
}

/* For blocks that are matrices, sets to[j, i] = from[i, j] where both rows are stored, else 0. */
OpdockStatus cross(OpResource *res, const MXTensor *from, const MXTensor *to) {
    const Block source = block_of(from);
    const Block target = block_of(to);
    if (!from->sparse) {
        return gpu::transpose_dense(res, target.values, source.values, source.rows, source.length);
    }
    OPDOCK_TRY(gpu::zero_values(res, to));
    return opdock_for_each(res, target.rows * source.rows, [=] __device__(int64_t pair) {
        const int64_t t = pair / source.rows;
        const int64_t s = pair % source.rows;
        target.values.copy(t * target.length + source.row_ids[s], source.values,
                           s * source.length + target.row_ids[t]);
    });
}

} // namespace

OpdockStatus cast_storage_cuda(const OpdockCall *call, OpResource *res) {
    const MXTensor *from = source_of(call);
    MXTensor *to = result_of(call);
    const bool needs_pattern = !call->input_grads && to->stype != OPDOCK_DENSE;
    if (to->stype == from->stype) {
        OPDOCK_TRY(needs_pattern ? res->share_pattern(res, to, from) : OPDOCK_OK);
        return gpu::copy_bytes(res, to->data, from->data, value_bytes(to));
    }
    if (!is_block(from) && !is_block(to)) {
        return recompress(call, res);
    }
    OPDOCK_TRY(needs_pattern ? make_pattern(res, from, to) : OPDOCK_OK);
    return copy_shared(res, from, to);
}

OpdockStatus transpose_cuda(const OpdockCall *call, OpResource *res) {
    const MXTensor *from = source_of(call);
    if (!is_block(from)) {
        return recompress(call, res);
    }
    if (from->sparse && !call->input_grads) {
        OPDOCK_TRY(keep_nonzero_lines(res, from, true, result_of(call)));
    }
    return cross(res, from, result_of(call));
}
