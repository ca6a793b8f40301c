/* Moving values between layouts. The host needs these for strided inputs, gradients and the
 * fallback; the plugin `sparse` has the fast conversions. Each gives a new reference, to the source
 * itself if that will do, or NULL if there is no memory. `memory` is on the source's device. */
#pragma once

#include "tensor.h"

/* Dense and compact. */
OpdockTensor *convert_to_dense(Memory *memory, OpdockTensor *source);

/* The values of a compact dense tensor on the CPU that are not zero. */
OpdockTensor *convert_to_sparse(OpdockTensor *dense, OpdockStorage stype);

/* The source's values at the positions that `target`, of the same shape, stores; 0 where it has
 * none.
 */
OpdockTensor *convert_to_pattern(Memory *memory, OpdockTensor *source, const OpdockTensor *target);
