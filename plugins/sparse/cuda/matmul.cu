/* dot, addmm and sampled_dot run here on a GPU. As in sparse/algorithms/matmul_spmm.c, every
 * product becomes Y = S D, with S sparse and D dense. If rhs is the sparse one, Y is the result's
 * transpose. */
#include "combine.cuh"
#include "common/cuda/products.cuh"

extern "C" {
#include "hooks.h"
#include "sparse/algorithms/matmul.h"
}

namespace {

/* A factor is a tensor, which the formula may mean transposed. */
struct Factor {
    const MXTensor *tensor;
    bool transposed;
};

struct Form {
    Factor s, d;
    bool y_transposed;
    int64_t width; /* of D and Y */
};

Factor transpose(Factor factor) {
    return {factor.tensor, !factor.transposed};
}

Form form_of(Factor s, Factor d, bool y_transposed) {
    return {s, d, y_transposed, d.tensor->ndim == 2 ? d.tensor->shape[!d.transposed] : 1};
}

Form form_of(const Matmul &matmul) {
    const Factor lhs = {matmul.lhs, matmul.transpose_a};
    const Factor rhs = {matmul.rhs, matmul.transpose_b};
    return lhs.tensor->sparse ? form_of(lhs, rhs, false)
                              : form_of(transpose(rhs), transpose(lhs), true);
}

/* Gives room for a tensor's values in the formula's order. That is its own memory if the orders
 * agree. */
OpdockStatus room_for(OpResource *res, Factor factor, int64_t width, gpu::Values *room) {
    *room = gpu::values_of(factor.tensor);
    if (factor.transposed && width > 1 && factor.tensor->count > width) {
        room->data = res->alloc_gpu(res, factor.tensor->count, room->size);
        return room->data ? OPDOCK_OK : OPDOCK_NO_MEMORY;
    }
    return OPDOCK_OK;
}

/* Gives the values of a factor with `width` columns, row by row. */
OpdockStatus read_rows(OpResource *res, Factor factor, int64_t width, gpu::Values *rows) {
    const gpu::Values stored = gpu::values_of(factor.tensor);
    OPDOCK_TRY(room_for(res, factor, width, rows));
    return rows->data == stored.data
               ? OPDOCK_OK
               : gpu::transpose_dense(res, *rows, stored, width, factor.tensor->count / width);
}

/* Returns whether a tensor stores only the rows in which S has entries. Other row_sparse ones store
 * all. */
bool is_compact(Factor factor) {
    return factor.tensor->sparse && !factor.transposed;
}

/* Turns row numbers into places in a compact tensor, which stores all those rows. */
OpdockStatus renumber(OpResource *res, Factor source, int64_t count, gpu::Indices *rows) {
    if (!is_compact(source)) {
        return OPDOCK_OK;
    }
    const gpu::Indices numbers = *rows;
    const gpu::Indices stored = gpu::indices_of(source.tensor);
    const int64_t num_stored = source.tensor->sparse->nnz;
    int64_t *places;
    OPDOCK_TRY(gpu::scratch(res, count, &places));
    *rows = {places, OPDOCK_INT64};
    return opdock_for_each(res, count, [=] __device__(int64_t i) {
        places[i] = stored.count_below(numbers[i], num_stored);
    });
}

/* Computes result = s source, where `source_rows` are the values of `source`, row by row. */
OpdockStatus spmm_into(OpResource *res, Factor s, const void *weights, Factor source,
                       gpu::Values source_rows, int64_t width, MXTensor *result,
                       bool result_transposed) {
    const Factor target = {result, result_transposed};
    const bool compact = result->stype == OPDOCK_ROW_SPARSE && !result_transposed;
    gpu::Pattern pattern;
    OPDOCK_TRY((compact ? gpu::pattern_compact : gpu::pattern_by_rows)(res, s.tensor, s.transposed,
                                                                       &pattern));
    OPDOCK_TRY(renumber(res, source, pattern.nnz, &pattern.indices));
    if (result->stype == OPDOCK_ROW_SPARSE) {
        const int64_t count = compact ? pattern.rows : result->shape[0];
        OPDOCK_TRY(res->alloc_sparse(res, result, count));
        OPDOCK_TRY(gpu::copy_indices(res, gpu::indices_of(result), pattern.row_ids, count));
    }
    gpu::Values rows;
    OPDOCK_TRY(room_for(res, target, width, &rows));
    OPDOCK_TRY(
        gpu::spmm(res, pattern, {result->dtype, width, weights, source_rows.data, rows.data}));
    return rows.data == result->data
               ? OPDOCK_OK
               : gpu::transpose_dense(res, gpu::values_of(result), rows, pattern.rows, width);
}

/* Computes dS = dY D' at the entries of S. */
OpdockStatus sddmm_into(OpResource *res, const Form &form, Factor dy, gpu::Values dy_rows,
                        MXTensor *s_grad) {
    const MXTensor *s = form.s.tensor;
    gpu::Values d_rows;
    gpu::Indices rows;
    gpu::Indices columns = gpu::indices_of(s);
    OPDOCK_TRY(read_rows(res, form.d, form.width, &d_rows));
    OPDOCK_TRY(gpu::rows_of_entries(res, s, &rows));
    const bool by_rows = (s->stype == OPDOCK_CSC) == form.s.transposed;
    gpu::Sddmm dot = {.dtype = s_grad->dtype,
                      .width = form.width,
                      .count = s->sparse->nnz,
                      .left = dy_rows.data,
                      .left_rows = by_rows ? rows : columns,
                      .right = d_rows.data,
                      .right_rows = by_rows ? columns : rows,
                      .out = s_grad->data,
                      .slots = {}};
    OPDOCK_TRY(renumber(res, dy, dot.count, &dot.left_rows));
    return gpu::sddmm(res, dot);
}

/* Computes the gradient of an operand of sampled_dot, with `other` as D and the output's gradient
 * as S. */
OpdockStatus sampled_gradient(const OpdockCall *call, OpResource *res, bool by_columns,
                              Factor other, MXTensor *gradient, bool transposed) {
    if (!gradient) {
        return OPDOCK_OK;
    }
    const Form form = form_of({call->inputs[0], by_columns}, other, transposed);
    gpu::Values d_rows;
    OPDOCK_TRY(read_rows(res, other, form.width, &d_rows));
    return spmm_into(res, form.s, call->output_grads[0]->data, other, d_rows, form.width, gradient,
                     transposed);
}

} // namespace

OpdockStatus dot_cuda(const OpdockCall *call, OpResource *res) {
    const Form form = form_of(matmul_of(call));
    gpu::Values d_rows;
    OPDOCK_TRY(read_rows(res, form.d, form.width, &d_rows));
    return spmm_into(res, form.s, form.s.tensor->data, form.d, d_rows, form.width, call->outputs[0],
                     form.y_transposed);
}

OpdockStatus dot_backward_cuda(const OpdockCall *call, OpResource *res) {
    const Matmul matmul = matmul_of(call);
    const Form form = form_of(matmul);
    const Factor dy = {call->output_grads[0], form.y_transposed};
    gpu::Values dy_rows;
    OPDOCK_TRY(read_rows(res, dy, form.width, &dy_rows));
    if (MXTensor *s_grad = form.y_transposed ? matmul.rhs_grad : matmul.lhs_grad) {
        OPDOCK_TRY(sddmm_into(res, form, dy, dy_rows, s_grad));
    }
    if (MXTensor *d_grad = form.y_transposed ? matmul.lhs_grad : matmul.rhs_grad) {
        OPDOCK_TRY(spmm_into(res, transpose(form.s), form.s.tensor->data, dy, dy_rows, form.width,
                             d_grad, form.d.transposed));
    }
    return OPDOCK_OK;
}

OpdockStatus addmm_cuda(const OpdockCall *call, OpResource *res) {
    const auto *attrs = static_cast<const MatmulAttrs *>(call->attrs);
    const MXTensor *out = call->outputs[0];
    OPDOCK_TRY(dot_cuda(call, res));
    return attrs->beta == 0 ? scale_values(res, attrs->alpha, out)
                            : combine_values(res, attrs->alpha, out->data, attrs->beta,
                                             call->inputs[0]->data, out);
}

OpdockStatus addmm_backward_cuda(const OpdockCall *call, OpResource *res) {
    const auto *attrs = static_cast<const MatmulAttrs *>(call->attrs);
    if (const MXTensor *c_grad = call->input_grads[0]) {
        OPDOCK_TRY(
            combine_values(res, attrs->beta, call->output_grads[0]->data, 0, nullptr, c_grad));
    }
    OPDOCK_TRY(dot_backward_cuda(call, res));
    OPDOCK_TRY(scale_values(res, attrs->alpha, call->input_grads[1]));
    return scale_values(res, attrs->alpha, call->input_grads[2]);
}

/* The result is the dS of a product whose dY is op(lhs), and whose D is op(rhs)'. */
OpdockStatus sampled_dot_cuda(const OpdockCall *call, OpResource *res) {
    const Matmul matmul = matmul_of(call);
    const Form form = form_of({call->inputs[0], false}, {matmul.rhs, !matmul.transpose_b}, false);
    const Factor lhs = {matmul.lhs, matmul.transpose_a};
    gpu::Values lhs_rows;
    OPDOCK_TRY(res->share_pattern(res, call->outputs[0], call->inputs[0]));
    OPDOCK_TRY(read_rows(res, lhs, form.width, &lhs_rows));
    return sddmm_into(res, form, lhs, lhs_rows, call->outputs[0]);
}

OpdockStatus sampled_dot_backward_cuda(const OpdockCall *call, OpResource *res) {
    const Matmul matmul = matmul_of(call);
    const Factor lhs = {matmul.lhs, matmul.transpose_a};
    const Factor rhs = {matmul.rhs, !matmul.transpose_b};
    OPDOCK_TRY(sampled_gradient(call, res, false, rhs, matmul.lhs_grad, lhs.transposed));
    return sampled_gradient(call, res, true, lhs, matmul.rhs_grad, rhs.transposed);
}
