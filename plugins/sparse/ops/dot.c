/* out = op(lhs) op(rhs), where op transposes its matrix if the attribute says so. */
#include "common/variants.h"
#include "operators.h"
#include "sparse/algorithms/matmul.h"
#include "sparse/view/lines.h"

enum { AUTO = 4 }; /* Any other forward_stype is an OpdockStorage. */

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const MatmulAttrs *attrs = call->attrs;
    OPDOCK_TRY(infer_matmul(call, res));
    if (call->outputs[0]->ndim < 2 && attrs->forward_stype != AUTO &&
        attrs->forward_stype != OPDOCK_DENSE) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "a product with a vector is dense; for a sparse result, give the vector "
                           "as a matrix with one row or column");
    }
    return OPDOCK_OK;
}

static OpdockStatus infer_stype(const OpdockCall *call, OpResource *res) {
    const MatmulAttrs *attrs = call->attrs;
    const bool both = is_compressed(call->inputs[0]) && is_compressed(call->inputs[1]);
    const OpdockStorage automatic = both ? OPDOCK_CSR : OPDOCK_DENSE;
    call->outputs[0]->stype = attrs->forward_stype == AUTO ? automatic : attrs->forward_stype;
    return OPDOCK_OK;
}

static const OpdockArgDef inputs[] = {
    {.name = "lhs", .flags = OPDOCK_ARG_DIFFERENTIABLE, .doc = "A matrix, or a dense vector."},
    {.name = "rhs",
     .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_ROW_SPARSE_GRAD,
     .doc =
         "A matrix, or a dense vector. If it is dense, not transposed, and lhs is csr or csc, its "
         "row_sparse gradient has just the rows that lhs names, and costs by the entries of lhs."},
};

static const OpdockArgDef outputs[] = {
    {.name = "out",
     .flags = OPDOCK_ARG_UNREAD,
     .doc = "The product. As csr or csc it stores each position that some pair of stored entries "
            "reaches, even if they cancel. As row_sparse it stores the rows that they reach; csr "
            "or csc times dense stores a row for each row of op(lhs) that has entries."},
};

static const OpdockAttrDef attrs[] = {
    {TRANSPOSE_ATTR(MatmulAttrs, transpose_a, "lhs")},
    {TRANSPOSE_ATTR(MatmulAttrs, transpose_b, "rhs")},
    {OPDOCK_ATTR(MatmulAttrs, forward_stype, CHOICE), .choices = "dense|row_sparse|csr|csc|auto",
     .default_value = "auto",
     .doc = "The storage of the result. auto is csr if both operands are csr or csc, else dense."},
};

#define BY_SPMM .dtypes = FLOATS, .isa = BEST_ISA, RUNS(matmul_spmm, matmul_spmm_backward)
#define BY_SPGEMM .dtypes = FLOATS, RUNS(matmul_spgemm, matmul_spgemm_backward)
#define ON_GPU .dtypes = FLOATS, CUDA_HOOKS(dot_cuda, dot_backward_cuda)

static const OpdockKernelDef kernels[] = {
    {.name = "sparse_dense", .signature = "csr|csc,dense->dense", BY_SPMM},
    {.name = "sparse_dense_rows", .signature = "csr|csc,dense->row_sparse", BY_SPMM},
    {.name = "dense_sparse", .signature = "dense,csr|csc->dense|row_sparse", BY_SPMM},
    {.name = "dense_dense", .signature = "dense,dense->dense|row_sparse", BY_SPMM},
    {.name = "sparse_sparse", .signature = SPARSE "," SPARSE "->*", BY_SPGEMM},
    {.name = "row_sparse_dense", .signature = "row_sparse,dense->*", BY_SPGEMM},
    {.name = "dense_row_sparse", .signature = "dense,row_sparse->*", BY_SPGEMM},
    {.name = "compressed_result", .signature = "dense|csr|csc,dense|csr|csc->csr|csc", BY_SPGEMM},
#ifdef OPDOCK_WITH_CUDA
    {.name = "sparse_dense_cuda", .signature = "csr|csc,dense->dense|row_sparse", ON_GPU},
    {.name = "dense_sparse_cuda", .signature = "dense,csr|csc->dense|row_sparse", ON_GPU},
#endif
};

const OpdockOpDef dot_op = {
    .name = "dot",
    .doc = "The matrix product op(lhs) op(rhs), where op transposes if its attribute says so, for "
           "any two storage types. An absent entry times infinity is 0. A sparse operand's "
           "gradient keeps its pattern.",
    .flags = OPDOCK_OP_ZERO_IS_ABSENT,
    LISTS_OF_THIS_FILE,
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
        "lhs=float64[k,k] rhs=float64[k,k] transpose_a=false|true transpose_b=false|true\n"
        "lhs=csr|csc|row_sparse:float32[m,k] rhs=csr|csc|row_sparse:float32[k,n]\n"
        "lhs=csr:float64[k,m] rhs=csr:float64[n,k] transpose_a=true transpose_b=true\n"
        "lhs=row_sparse:float32[m,k] rhs=float32[k,n]\n"
        "lhs=float32[k] rhs=row_sparse:float32[k,n]\n"
        "lhs=float64[m,k] rhs=dense|csr:float64[k,n] forward_stype=csr|csc\n",
};
