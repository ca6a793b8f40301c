/* product.h on a GPU. As in product.c, every product becomes Y = S D, with S sparse and D dense:
 * if rhs is the sparse one, Y is the result's transpose. */
#include "common/cuda/products.cuh"

extern "C" {
#include "sparse/algorithms/matmul_spmm.h"
}

namespace {

/* A tensor, and whether the formula means its transpose. */
struct Factor {
    const MXTensor *tensor;
    bool transposed;
};

struct Form {
    Factor s, d;
    bool y_transposed;
    int64_t width; /* of D and Y */
};

Form form_of(const Product *product) {
    const Factor lhs = {product->lhs, product->transpose_a};
    const Factor rhs = {product->rhs, product->transpose_b};
    Form form = product->lhs->sparse
                    ? Form{lhs, rhs, false, 0}
                    : Form{{rhs.tensor, !rhs.transposed}, {lhs.tensor, !lhs.transposed}, true, 0};
    form.width = form.d.tensor->ndim == 2 ? form.d.tensor->shape[!form.d.transposed] : 1;
    return form;
}

/* Room for a tensor's values in the formula's order: its own, unless that is another order. */
OpdockStatus room_for(OpResource *res, Factor factor, int64_t width, gpu::Values *room) {
    *room = gpu::values_of(factor.tensor);
    if (factor.transposed && width > 1 && factor.tensor->count > width) {
        room->data = res->alloc_gpu(res, factor.tensor->count, room->size);
        return room->data ? OPDOCK_OK : OPDOCK_NO_MEMORY;
    }
    return OPDOCK_OK;
}

/* The values of a factor with `width` columns, row by row. */
OpdockStatus read_rows(OpResource *res, Factor factor, int64_t width, gpu::Values *rows) {
    const gpu::Values stored = gpu::values_of(factor.tensor);
    OPDOCK_TRY(room_for(res, factor, width, rows));
    return rows->data == stored.data
               ? OPDOCK_OK
               : gpu::transpose_dense(res, *rows, stored, width, factor.tensor->count / width);
}

/* Whether a tensor stores only the rows in which S has entries. Other row_sparse ones store all. */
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

/* result = s source, where `source_rows` are the values of `source`, row by row. */
OpdockStatus multiply(OpResource *res, Factor s, Factor source, gpu::Values source_rows,
                      int64_t width, MXTensor *result, bool result_transposed) {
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
    OPDOCK_TRY(gpu::row_sum(res, s.tensor, pattern,
                            {result->dtype, width, s.tensor->data, source_rows.data, rows.data}));
    return rows.data == result->data
               ? OPDOCK_OK
               : gpu::transpose_dense(res, gpu::values_of(result), rows, pattern.rows, width);
}

/* dS = dY D' at the entries of S. */
OpdockStatus sample(OpResource *res, const Form &form, Factor dy, gpu::Values dy_rows,
                    MXTensor *s_grad) {
    const MXTensor *s = form.s.tensor;
    gpu::Values d_rows;
    gpu::Indices rows;
    gpu::Indices columns = gpu::indices_of(s);
    OPDOCK_TRY(read_rows(res, form.d, form.width, &d_rows));
    OPDOCK_TRY(gpu::rows_of_entries(res, s, &rows));
    const bool by_rows = (s->stype == OPDOCK_CSC) == form.s.transposed;
    gpu::EntryDot dot = {.dtype = s->dtype,
                         .width = form.width,
                         .count = s->sparse->nnz,
                         .left = dy_rows.data,
                         .left_rows = by_rows ? rows : columns,
                         .right = d_rows.data,
                         .right_rows = by_rows ? columns : rows,
                         .out = s_grad->data,
                         .slots = {}};
    OPDOCK_TRY(renumber(res, dy, dot.count, &dot.left_rows));
    return gpu::entry_dot(res, dot);
}

} // namespace

OpdockStatus product_forward_cuda(OpResource *res, const Product *product, MXTensor *out) {
    const Form form = form_of(product);
    gpu::Values d_rows;
    OPDOCK_TRY(read_rows(res, form.d, form.width, &d_rows));
    return multiply(res, form.s, form.d, d_rows, form.width, out, form.y_transposed);
}

OpdockStatus product_backward_cuda(OpResource *res, const Product *product,
                                   const MXTensor *out_grad, MXTensor *lhs_grad,
                                   MXTensor *rhs_grad) {
    const Form form = form_of(product);
    const Factor dy = {out_grad, form.y_transposed};
    gpu::Values dy_rows;
    OPDOCK_TRY(read_rows(res, dy, form.width, &dy_rows));
    if (MXTensor *s_grad = form.y_transposed ? rhs_grad : lhs_grad) {
        OPDOCK_TRY(sample(res, form, dy, dy_rows, s_grad));
    }
    if (MXTensor *d_grad = form.y_transposed ? lhs_grad : rhs_grad) {
        OPDOCK_TRY(multiply(res, {form.s.tensor, !form.s.transposed}, dy, dy_rows, form.width,
                            d_grad, form.d.transposed));
    }
    return OPDOCK_OK;
}
