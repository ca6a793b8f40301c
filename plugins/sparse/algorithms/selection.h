#pragma once

#include "sparse/view/map.h"

/* Sets row or column k of `out` to its source in x, or leaves it empty. `out` has the storage type
 * of x, and is sized here. The values may have any dtype. */
OpdockStatus select_mapped(OpResource *res, const Map *map, const MXTensor *x, MXTensor *out);

/* Writes the gradient of x. If the map has an index, the values must be float32 or float64. */
OpdockStatus select_mapped_backward(OpResource *res, const Map *map, const MXTensor *out_grad,
                                    const MXTensor *x_grad);

/* These are the hooks of the operators that select_call.h describes. */
OpdockHookFunction select_forward, select_backward;
