#include "matmul.h"

#include "sparse/view/gpu.h"
#include "spgemm.h"

/* ---- Inference ----------------------------------------------------------------------------- */

/* The size of op(operand) along `axis`. A vector has one size, which is the inner one. */
static int64_t size_along(const MXTensor *operand, bool transposed, int axis) {
    return operand->shape[operand->ndim == 2 && axis != transposed];
}

/* What to try when the inner sizes differ. */
static const char *mismatch_hint(const Product *product) {
    const bool transpose_a = product->transpose_a;
    const bool transpose_b = product->transpose_b;
    if (size_along(product->lhs, !transpose_a, 1) == size_along(product->rhs, transpose_b, 0)) {
        return transpose_a ? " (did you mean transpose_a=false?)"
                           : " (did you mean transpose_a=true?)";
    }
    if (size_along(product->lhs, transpose_a, 1) == size_along(product->rhs, !transpose_b, 0)) {
        return transpose_b ? " (did you mean transpose_b=false?)"
                           : " (did you mean transpose_b=true?)";
    }
    return "";
}

static OpdockStatus check_operand(OpResource *res, const char *name, const MXTensor *operand) {
    return operand->ndim == 1 || operand->ndim == 2
               ? OPDOCK_OK
               : opdock_fail(res, OPDOCK_INVALID, "%s must be a matrix or a vector, but is %s",
                             name, opdock_shape_text(operand).text);
}

OpdockStatus infer_product(OpResource *res, const Product *product, MXTensor *out) {
    const MXTensor *lhs = product->lhs;
    const MXTensor *rhs = product->rhs;
    OPDOCK_TRY(check_operand(res, "lhs", lhs));
    OPDOCK_TRY(check_operand(res, "rhs", rhs));
    if (opdock_sizes_differ(size_along(lhs, product->transpose_a, 1),
                            size_along(rhs, product->transpose_b, 0))) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "lhs is %s%s but rhs is %s%s; the inner sizes must match%s",
                           opdock_shape_text(lhs).text, product->transpose_a ? " (transposed)" : "",
                           opdock_shape_text(rhs).text, product->transpose_b ? " (transposed)" : "",
                           mismatch_hint(product));
    }
    out->ndim = 0;
    if (lhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(lhs, product->transpose_a, 0);
    }
    if (rhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(rhs, product->transpose_b, 1);
    }
    return OPDOCK_OK;
}

/* ---- Kernels ------------------------------------------------------------------------------- */

/* Whether product.h, with its vector kernels, does this pairing. */
static bool has_dense_operand(const Product *product, const MXTensor *out) {
    const OpdockStorage lhs = product->lhs->stype;
    const OpdockStorage rhs = product->rhs->stype;
    return (lhs == OPDOCK_DENSE || rhs == OPDOCK_DENSE) && lhs != OPDOCK_ROW_SPARSE &&
           rhs != OPDOCK_ROW_SPARSE && !is_compressed(out);
}

/* Which dimension of each tensor numbers the rows of op(lhs), op(rhs) and the product. The lines of
 * a vector make it a column, as rhs is meant to be. */
typedef struct RowDims {
    int lhs;
    int rhs;
    int out;
} RowDims;

static RowDims row_dims(const Product *product) {
    const bool is_row = product->lhs->ndim == 1;
    return (RowDims){is_row || product->transpose_a,
                     product->rhs->ndim == 2 && product->transpose_b, is_row};
}

OpdockStatus product_rows(OpResource *res, const Product *product, Lines *rows) {
    return lines_along(res, product->lhs, row_dims(product).lhs, rows);
}

OpdockStatus pairing_forward(OpResource *res, const Product *product, MXTensor *out) {
    RETURN_IF_ON_GPU(out, product_forward_cuda(res, product, out));
    if (has_dense_operand(product, out)) {
        return product_forward(res, product, out);
    }
    /* A result that is stored by columns is made as (A B)' = B' A'. */
    const RowDims dims = row_dims(product);
    const bool by_columns = major_dim(out) != dims.out;
    Lines lhs;
    Lines rhs;
    OPDOCK_TRY(lines_along(res, product->lhs, dims.lhs != by_columns, &lhs));
    OPDOCK_TRY(lines_along(res, product->rhs, dims.rhs != by_columns, &rhs));
    return multiply_lines(res, by_columns ? &rhs : &lhs, by_columns ? &lhs : &rhs, out);
}

/* The gradient of one operand, where the product is taken by its lines along `dim`, those of the
 * other operand along `other_dim` and those of the result along `out_dim`. */
static OpdockStatus sampled_gradient(OpResource *res, const MXTensor *operand, int dim,
                                     const MXTensor *other, int other_dim, const MXTensor *out_grad,
                                     int out_dim, const MXTensor *gradient) {
    Lines left;
    Lines right;
    Lines lines;
    OPDOCK_TRY(lines_along(res, out_grad, out_dim, &left));
    OPDOCK_TRY(lines_along(res, other, other_dim, &right));
    OPDOCK_TRY(lines_along(res, operand, dim, &lines));
    lines = with_values(lines, gradient);
    return dot_lines_into(res, &left, &right, &lines);
}

static OpdockStatus rhs_gradient(OpResource *res, const Product *product, const MXTensor *out_grad,
                                 MXTensor *gradient) {
    const MXTensor *rhs = product->rhs;
    const RowDims dims = row_dims(product);
    const bool unsized = gradient->stype != rhs->stype;
    if (is_compressed(rhs) || dims.rhs == 1) {
        OPDOCK_TRY(unsized ? store_rows(res, gradient, &(Line){.count = rhs->shape[0]})
                           : OPDOCK_OK);
        return sampled_gradient(res, rhs, !dims.rhs, product->lhs, !dims.lhs, out_grad, !dims.out,
                                gradient);
    }
    /* The rows are full, so they can be made whole, and only those that lhs names cost anything. */
    Lines left;
    Lines right;
    OPDOCK_TRY(lines_along(res, product->lhs, !dims.lhs, &left));
    OPDOCK_TRY(lines_along(res, out_grad, dims.out, &right));
    if (unsized) {
        Line named;
        OPDOCK_TRY(occupied_lines(res, &left, &named));
        OPDOCK_TRY(store_rows(res, gradient, &named));
    }
    const Lines rows = stored_lines(gradient);
    return multiply_lines_into(res, &left, &right, &rows);
}

OpdockStatus pairing_backward(OpResource *res, const Product *product, const MXTensor *out_grad,
                              MXTensor *lhs_grad, MXTensor *rhs_grad) {
    RETURN_IF_ON_GPU(out_grad, product_backward_cuda(res, product, out_grad, lhs_grad, rhs_grad));
    if (has_dense_operand(product, out_grad)) {
        return product_backward(res, product, out_grad, lhs_grad, rhs_grad);
    }
    const RowDims dims = row_dims(product);
    if (lhs_grad) {
        OPDOCK_TRY(sampled_gradient(res, product->lhs, dims.lhs, product->rhs, dims.rhs, out_grad,
                                    dims.out, lhs_grad));
    }
    return rhs_grad ? rhs_gradient(res, product, out_grad, rhs_grad) : OPDOCK_OK;
}
