/* These kernels take a product of matmul.h by SpGEMM, which suits tensors of any storage type. */
#ifndef OPDOCK_SPARSE_ALGORITHMS_MATMUL_SPGEMM_H
#define OPDOCK_SPARSE_ALGORITHMS_MATMUL_SPGEMM_H

#include "sparse/view/lines.h"

OpdockHookFunction matmul_spgemm, matmul_spgemm_backward;

/* Gives the rows of op(lhs). */
OpdockStatus lhs_rows(const OpdockCall *call, OpResource *res, Lines *rows);

#endif
