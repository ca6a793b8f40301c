/* These are the hooks of the CUDA kernels, which the operators list under OPDOCK_WITH_CUDA. */
#pragma once

#include <opdock/plugin.h>

/* matmul.cu defines these. One operand is dense and the other csr or csc, or for sampled_dot both
 * are dense. */
OpdockHookFunction dot_cuda, dot_backward_cuda;
OpdockHookFunction addmm_cuda, addmm_backward_cuda;
OpdockHookFunction sampled_dot_cuda, sampled_dot_backward_cuda;

/* selection.cu defines these, for index_select, gather and range_select of a csr or csc. */
OpdockHookFunction select_cuda, select_backward_cuda;

/* storage.cu defines these. */
OpdockHookFunction cast_storage_cuda, cast_storage_backward_cuda;
OpdockHookFunction transpose_cuda, transpose_backward_cuda;
