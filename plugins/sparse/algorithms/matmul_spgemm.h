/* These kernels take a product of matmul.h by SpGEMM, which suits tensors of any storage type. */
#pragma once

#include "sparse/view/lines.h"

OpdockHookFunction matmul_spgemm, matmul_spgemm_backward;

/* Gives the rows of op(lhs). */
OpdockStatus lhs_rows(const OpdockCall *call, OpResource *res, Lines *rows);
