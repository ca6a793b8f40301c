/* OpResource.alloc_cpu and alloc_gpu give a kernel scratch. The cache allocates in the same way. */
#pragma once

#include "services.h"

/* Allocates what a kernel has asked `service` for. If it returns NULL, it has failed the call. */
KernelBuffer *scratch_new(Resource *resource, Memory *memory, const char *service,
                          OpdockDeviceType where, int64_t count, int64_t item_size);

/* Keeps a buffer of the frame's memory until the call ends, and returns its bytes. */
void *scratch_keep(Frame *frame, KernelBuffer *buffer);
