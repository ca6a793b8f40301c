/* A kernel's working memory. The services are declared in resource.h. */
#pragma once

#include "services.h"

/* A block that a kernel has asked `service` for, with no key yet. NULL fails the call. */
KernelBuffer *scratch_new(Resource *resource, Memory *memory, const char *service,
                          OpdockDeviceType where, int64_t count, int64_t item_size);

/* Keeps a block of the frame's memory until the call ends, and gives its bytes. */
void *scratch_keep(Frame *frame, KernelBuffer *buffer);
