#ifndef OPDOCK_SPARSE_ALGORITHMS_SELECTION_H
#define OPDOCK_SPARSE_ALGORITHMS_SELECTION_H

#include "sparse/view/map.h"

/* Row or column k of `out` = its source in x, or nothing. `out` has the storage type of x, and is
 * sized here. Any dtype will do. */
OpdockStatus select_mapped(OpResource *res, const Map *map, const MXTensor *x, MXTensor *out);

/* Its gradient, unless `x_grad` is NULL. For an index, that takes float32 or float64. */
OpdockStatus select_mapped_backward(OpResource *res, const Map *map, const MXTensor *out_grad,
                                    const MXTensor *x_grad);

/* These are the hooks of the operators that select_call.h describes. */
OpdockHookFunction select_forward, select_backward;

#endif
