/* Results whose memory the kernel asks for. The services are declared in resource.h. */
#ifndef OPDOCK_HOST_SIZING_H
#define OPDOCK_HOST_SIZING_H

#include "frame/frame.h"

/* A message, for a role and a name. */
#define KERNEL_CHANGED                                                                             \
    "the kernel changed the shape, type, count or pointers of the %s '%s'; only inference and "    \
    "OpResource may set those"

/* After the kernel, checks a result that the host made: that it was sized, that the kernel left its
 * description alone, and that its pattern is valid. `role` is "output" or "gradient of". */
OpdockStatus sizing_finish(OpdockTensor *result, const MXTensor *planned, const char *role,
                           const char *name, OpdockError *error);

#endif
