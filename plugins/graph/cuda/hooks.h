/* These are the hooks of the CUDA kernels. Each serves forward and backward. */
#pragma once

#include <opdock/plugin.h>

OpdockHookFunction reduce_on_cuda, softmax_on_cuda, attention_on_cuda;
