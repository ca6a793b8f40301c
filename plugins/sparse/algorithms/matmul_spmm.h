/* op(lhs) op(rhs) where one operand is dense and the other dense, csr or csc: the kernels of dot.
 */
#ifndef OPDOCK_SPARSE_ALGORITHMS_MATMUL_SPMM_H
#define OPDOCK_SPARSE_ALGORITHMS_MATMUL_SPMM_H

#include <opdock/plugin.h>

typedef struct Product {
    OpdockIsa isa;
    const MXTensor *lhs; /* a vector is one row, whatever transpose_a says */
    const MXTensor *rhs; /* a vector is one column */
    bool transpose_a;
    bool transpose_b;
} Product;

/* `out` is dense, or row_sparse and then sized here: it stores the rows in which a sparse op(lhs)
 * has entries, or every row if lhs is dense. */
OpdockStatus product_forward(OpResource *res, const Product *product, MXTensor *out);

/* Writes every value of each gradient that is not NULL. `rhs_grad` may be row_sparse for a dense
 * rhs, and is then sized here. */
OpdockStatus product_backward(OpResource *res, const Product *product, const MXTensor *out_grad,
                              MXTensor *lhs_grad, MXTensor *rhs_grad);

/* The same on a GPU, where one operand must be csr or csc. */
OpdockStatus product_forward_cuda(OpResource *res, const Product *product, MXTensor *out);
OpdockStatus product_backward_cuda(OpResource *res, const Product *product,
                                   const MXTensor *out_grad, MXTensor *lhs_grad,
                                   MXTensor *rhs_grad);

#endif
