/* For the C file that lists an operator's kernels. */
#ifndef OPDOCK_COMMON_CUDA_HOOKS_H
#define OPDOCK_COMMON_CUDA_HOOKS_H

#include <opdock/plugin.h>

/* The rest of the OpdockKernelDef of a CUDA kernel that takes either index width, and whose
 * backward (or NULL) writes every value of its gradients. */
#define CUDA_HOOKS(forward_hook, backward_hook)                                                    \
    .device_type = OPDOCK_CUDA, .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS,       \
    .forward = (forward_hook), .backward = (backward_hook)

#endif
