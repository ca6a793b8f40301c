/* Tensors on their way between the CPU and GPUs. */
#ifndef OPDOCK_HOST_CUDA_TRANSFER_H
#define OPDOCK_HOST_CUDA_TRANSFER_H

#include <opdock/host.h>

/* opdock_tensor_sparse() for entries on a GPU, whose form has been checked. Their indptr, if they
 * have one, is for that many `lines`. */
OpdockStatus transfer_entries(OpdockHost *host, const OpdockEntries *entries, int64_t lines,
                              OpdockTensor *values, OpdockTensor **tensor, OpdockError *error);

#endif
