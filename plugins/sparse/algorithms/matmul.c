#include "matmul.h"

#include "common/pattern/transpose.h"

Matmul matmul_of(const OpdockCall *call) {
    const MatmulAttrs *attrs = call->attrs;
    const uint32_t first = call->num_inputs - 2;
    return (Matmul){.lhs = call->inputs[first],
                    .rhs = call->inputs[first + 1],
                    .transpose_a = attrs->transpose_a,
                    .transpose_b = attrs->transpose_b,
                    .lhs_grad = call->input_grads ? call->input_grads[first] : NULL,
                    .rhs_grad = call->input_grads ? call->input_grads[first + 1] : NULL};
}

/* Returns the size of op(operand) along `axis`. A vector has one size, which is the inner one. */
static int64_t size_along(const MXTensor *operand, bool transposed, int axis) {
    return operand->shape[operand->ndim == 2 && axis != transposed];
}

/* Suggests what to try when the inner sizes differ. */
static const char *mismatch_hint(const Matmul *matmul) {
    const bool transpose_a = matmul->transpose_a;
    const bool transpose_b = matmul->transpose_b;
    if (size_along(matmul->lhs, !transpose_a, 1) == size_along(matmul->rhs, transpose_b, 0)) {
        return transpose_a ? " (did you mean transpose_a=false?)"
                           : " (did you mean transpose_a=true?)";
    }
    if (size_along(matmul->lhs, transpose_a, 1) == size_along(matmul->rhs, !transpose_b, 0)) {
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

OpdockStatus infer_matmul(const OpdockCall *call, OpResource *res) {
    const Matmul matmul = matmul_of(call);
    MXTensor *out = call->outputs[0];
    const MXTensor *lhs = matmul.lhs;
    const MXTensor *rhs = matmul.rhs;
    OPDOCK_TRY(check_operand(res, "lhs", lhs));
    OPDOCK_TRY(check_operand(res, "rhs", rhs));
    if (opdock_sizes_differ(size_along(lhs, matmul.transpose_a, 1),
                            size_along(rhs, matmul.transpose_b, 0))) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "lhs is %s%s but rhs is %s%s; the inner sizes must match%s",
                           opdock_shape_text(lhs).text, matmul.transpose_a ? " (transposed)" : "",
                           opdock_shape_text(rhs).text, matmul.transpose_b ? " (transposed)" : "",
                           mismatch_hint(&matmul));
    }
    out->ndim = 0;
    if (lhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(lhs, matmul.transpose_a, 0);
    }
    if (rhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(rhs, matmul.transpose_b, 1);
    }
    return OPDOCK_OK;
}

const void *row_major(OpResource *res, const MXTensor *block, bool transposed) {
    if (!transposed || block->ndim < 2 || block->shape[0] <= 1 || block->shape[1] <= 1) {
        return block->data;
    }
    const int64_t size = OPDOCK_DTYPE_BYTES(block->dtype);
    void *copy = res->alloc_cpu(res, block->count, size);
    return copy && transpose_dense(res, copy, block->data, block->shape[0], block->shape[1],
                                   size) == OPDOCK_OK
               ? copy
               : NULL;
}
