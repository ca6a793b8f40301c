/* These are the hooks of the CUDA kernels. Each serves forward and backward. */
#ifndef OPDOCK_GRAPH_CUDA_HOOKS_H
#define OPDOCK_GRAPH_CUDA_HOOKS_H

#include <opdock/plugin.h>

OpdockHookFunction reduce_on_cuda, softmax_on_cuda, attention_on_cuda;

#endif
