/* out = op(lhs) op(rhs), where op transposes its matrix if the attribute says so. */
#include "common/gpu/hooks.h"
#include "common/variants.h"
#include "operators.h"
#include "product.h"

typedef struct DotAttrs {
    bool transpose_a;
    bool transpose_b;
    int32_t forward_stype; /* an OpdockStorage, or AUTO */
} DotAttrs;

enum { AUTO = 4 };

/* The size of op(operand) along `axis`. A vector has one size, which is the inner one. */
static int64_t size_along(const MXTensor *operand, bool transposed, int axis) {
    return operand->shape[operand->ndim == 2 && axis != transposed];
}

/* What to try when the inner sizes differ. */
static const char *mismatch_hint(const MXTensor *lhs, const MXTensor *rhs, const DotAttrs *attrs) {
    if (size_along(lhs, !attrs->transpose_a, 1) == size_along(rhs, attrs->transpose_b, 0)) {
        return attrs->transpose_a ? " (did you mean transpose_a=false?)"
                                  : " (did you mean transpose_a=true?)";
    }
    if (size_along(lhs, attrs->transpose_a, 1) == size_along(rhs, !attrs->transpose_b, 0)) {
        return attrs->transpose_b ? " (did you mean transpose_b=false?)"
                                  : " (did you mean transpose_b=true?)";
    }
    return "";
}

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const DotAttrs *attrs = call->attrs;
    const MXTensor *lhs = call->inputs[0];
    const MXTensor *rhs = call->inputs[1];
    for (int i = 0; i < 2; i++) {
        if (call->inputs[i]->ndim != 1 && call->inputs[i]->ndim != 2) {
            return opdock_fail(res, OPDOCK_INVALID, "%s must be a matrix or a vector, but is %s",
                               i ? "rhs" : "lhs", opdock_shape_text(call->inputs[i]).text);
        }
    }
    if (opdock_sizes_differ(size_along(lhs, attrs->transpose_a, 1),
                            size_along(rhs, attrs->transpose_b, 0))) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "lhs is %s%s but rhs is %s%s; the inner sizes must match%s",
                           opdock_shape_text(lhs).text, attrs->transpose_a ? " (transposed)" : "",
                           opdock_shape_text(rhs).text, attrs->transpose_b ? " (transposed)" : "",
                           mismatch_hint(lhs, rhs, attrs));
    }
    MXTensor *out = call->outputs[0];
    out->ndim = 0;
    if (lhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(lhs, attrs->transpose_a, 0);
    }
    if (rhs->ndim == 2) {
        out->shape[out->ndim++] = size_along(rhs, attrs->transpose_b, 1);
    }
    if (out->ndim < 2 && attrs->forward_stype != AUTO && attrs->forward_stype != OPDOCK_DENSE) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "a product with a vector is dense; for a sparse result, give the vector "
                           "as a matrix with one row or column");
    }
    return OPDOCK_OK;
}

static bool is_compressed(const MXTensor *tensor) {
    return tensor->stype == OPDOCK_CSR || tensor->stype == OPDOCK_CSC;
}

static OpdockStatus infer_stype(const OpdockCall *call, OpResource *res) {
    const DotAttrs *attrs = call->attrs;
    const bool both = is_compressed(call->inputs[0]) && is_compressed(call->inputs[1]);
    const OpdockStorage automatic = both ? OPDOCK_CSR : OPDOCK_DENSE;
    call->outputs[0]->stype = attrs->forward_stype == AUTO ? automatic : attrs->forward_stype;
    return OPDOCK_OK;
}

static Product product_of(const OpdockCall *call) {
    const DotAttrs *attrs = call->attrs;
    return (Product){call->isa, call->inputs[0], call->inputs[1], attrs->transpose_a,
                     attrs->transpose_b};
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const Product product = product_of(call);
    return product_forward(res, &product, call->outputs[0]);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const Product product = product_of(call);
    return product_backward(res, &product, call->output_grads[0], call->input_grads[0],
                            call->input_grads[1]);
}

#ifdef OPDOCK_WITH_CUDA
static OpdockStatus forward_cuda(const OpdockCall *call, OpResource *res) {
    const Product product = product_of(call);
    return product_forward_cuda(res, &product, call->outputs[0]);
}

static OpdockStatus backward_cuda(const OpdockCall *call, OpResource *res) {
    const Product product = product_of(call);
    return product_backward_cuda(res, &product, call->output_grads[0], call->input_grads[0],
                                 call->input_grads[1]);
}
#endif

static const OpdockArgDef inputs[] = {
    {.name = "lhs", .flags = OPDOCK_ARG_DIFFERENTIABLE, .doc = "A matrix, or a dense vector."},
    {.name = "rhs",
     .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_ROW_SPARSE_GRAD,
     .doc = "A matrix, or a dense vector."},
};

static const OpdockArgDef outputs[] = {
    {.name = "out", .flags = OPDOCK_ARG_UNREAD, .doc = "The product."},
};

static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(DotAttrs, transpose_a, BOOL), .default_value = "false",
     .doc = "Multiply by the transpose of lhs."},
    {OPDOCK_ATTR(DotAttrs, transpose_b, BOOL), .default_value = "false",
     .doc = "Multiply by the transpose of rhs."},
    {OPDOCK_ATTR(DotAttrs, forward_stype, CHOICE), .choices = "dense|row_sparse|csr|csc|auto",
     .default_value = "auto",
     .doc = "The storage of the result. auto is csr if both operands are csr or csc, else dense."},
};

#define WITH_DENSE_OPERAND                                                                         \
    .dtypes = "float32|float64", .isa = BEST_ISA,                                                  \
    .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS, .forward = forward,               \
    .backward = backward

static const OpdockKernelDef kernels[] = {
    {.name = "sparse_dense", .signature = "csr|csc,dense->dense", WITH_DENSE_OPERAND},
    {.name = "sparse_dense_rows", .signature = "csr|csc,dense->row_sparse", WITH_DENSE_OPERAND},
    {.name = "dense_sparse", .signature = "dense,csr|csc->dense|row_sparse", WITH_DENSE_OPERAND},
    {.name = "dense_dense", .signature = "dense,dense->dense|row_sparse", WITH_DENSE_OPERAND},
#ifdef OPDOCK_WITH_CUDA
    {.name = "sparse_dense_cuda",
     .signature = "csr|csc,dense->dense|row_sparse",
     .dtypes = "float32|float64",
     CUDA_HOOKS(forward_cuda, backward_cuda)},
    {.name = "dense_sparse_cuda",
     .signature = "dense,csr|csc->dense|row_sparse",
     .dtypes = "float32|float64",
     CUDA_HOOKS(forward_cuda, backward_cuda)},
#endif
};

const OpdockOpDef dot_op = {
    .name = "dot",
    .doc = "The matrix product op(lhs) op(rhs). A sparse operand's gradient keeps its pattern.",
    .flags = OPDOCK_OP_ZERO_IS_ABSENT,
    OPDOCK_LIST(inputs, inputs),
    OPDOCK_LIST(outputs, outputs),
    OPDOCK_LIST(attrs, attrs),
    OPDOCK_LIST(kernels, kernels),
    .inferShape = infer_shape,
    .inferSType = infer_stype,
    .samples =
        "lhs=csr|csc:float32[m,k] rhs=float32[k,n]\n"
        "lhs=csr|csc:float64[k,m] rhs=float64[k,n] transpose_a=true\n"
        "lhs=csr|csc:float32[m,k] rhs=float32[k,33] forward_stype=row_sparse\n"
        "lhs=csr|csc:float64[k,m] rhs=float64[k,n] transpose_a=true forward_stype=row_sparse\n"
        "lhs=csr|csc:float64[m,k] rhs=float64[n,k] transpose_b=true forward_stype=auto|row_sparse\n"
        "lhs=csr|csc:float32[k,k] rhs=float32[k] transpose_a=false|true\n"
        "lhs=float32[m,k] rhs=csr|csc:float32[k,n] forward_stype=auto|row_sparse\n"
        "lhs=float64[k,m] rhs=csr|csc:float64[n,k] transpose_a=true transpose_b=true\n"
        "lhs=float64[k] rhs=csr|csc:float64[k,n]\n"
        "lhs=float32[m,k] rhs=float32[k,n] forward_stype=auto|row_sparse\n"
        "lhs=float64[k,k] rhs=float64[k,k] transpose_a=false|true transpose_b=false|true\n",
};
