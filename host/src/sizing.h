/* Results whose memory the kernel asks for. The services are declared in resource.h. */
#ifndef OPDOCK_HOST_SIZING_H
#define OPDOCK_HOST_SIZING_H

#include "frame.h"

/* After the kernel, checks a result that the host made: that it was sized, that the kernel left its
 * description alone, and that its pattern is valid. `role` is "output" or "gradient of". */
OpdockStatus sizing_finish(OpdockTensor *result, const MXTensor *planned, const char *role,
                           const char *name, OpdockError *error);

#endif
