/* op(lhs) op(rhs) for every pairing of storage types: what dot and addmm share. */
#ifndef OPDOCK_SPARSE_ALGORITHMS_MATMUL_H
#define OPDOCK_SPARSE_ALGORITHMS_MATMUL_H

#include "matmul_spmm.h"
#include "sparse/view/lines.h"

/* Checks the operands, and writes the shape of their product into `out`. */
OpdockStatus infer_product(OpResource *res, const Product *product, MXTensor *out);

/* The rows of op(lhs). */
OpdockStatus product_rows(OpResource *res, const Product *product, Lines *rows);

/* As product_forward() and product_backward(), which these call where they can, but for operands
 * and results of any storage type. */
OpdockStatus pairing_forward(OpResource *res, const Product *product, MXTensor *out);
OpdockStatus pairing_backward(OpResource *res, const Product *product, const MXTensor *out_grad,
                              MXTensor *lhs_grad, MXTensor *rhs_grad);

#endif
