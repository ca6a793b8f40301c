/* These kernels take a product of matmul.h by SpMM, and the gradient of a sparse operand by SDDMM.
 */
#pragma once

#include <opdock/plugin.h>

/* One operand is dense, and the other dense, csr or csc. The output is dense or row_sparse. In the
 * second case it stores the rows in which a sparse op(lhs) has entries, or all if lhs is dense. */
OpdockHookFunction matmul_spmm, matmul_spmm_backward;
