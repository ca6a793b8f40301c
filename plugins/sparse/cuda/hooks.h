/* These are the hooks of the CUDA kernels, which the operators list under OPDOCK_WITH_CUDA. */
#pragma once

#include <opdock/plugin.h>

/* matmul.cu defines these. One operand is dense and the other csr or csc, or for sampled_dot both
 * are dense. */
OpdockHookFunction dot_cuda, dot_backward_cuda;
OpdockHookFunction addmm_cuda, addmm_backward_cuda;
OpdockHookFunction sampled_dot_cuda, sampled_dot_backward_cuda;

/* Each of these serves both forward and backward. The first is in selection.cu, for index_select,
 * gather and range_select of a csr or csc. The others are in storage.cu. */
OpdockHookFunction select_cuda, cast_storage_cuda, transpose_cuda;
