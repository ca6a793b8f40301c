/* Recompressing stores a csr or csc matrix along its other axis. That is csr to csc and back if the
 * shape stays, and a transpose if the storage type does. */
#pragma once

#include <opdock/plugin.h>

/* Sizes and fills `out`. */
OpdockStatus recompress(OpResource *res, const MXTensor *x, MXTensor *out);

/* Moves the values back: `x_grad` has the pattern of x, and `out_grad` that of out. */
OpdockStatus recompress_backward(OpResource *res, const MXTensor *x, const MXTensor *out_grad,
                                 MXTensor *x_grad);
