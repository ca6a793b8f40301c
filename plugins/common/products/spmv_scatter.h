/* This multiplies the transpose of a sparse matrix by a vector. It sets out[j] to the sum, over the
 * entries p of column j, of weights[slot(p)] * source[row(p)]. */
#pragma once

#include "common/pattern/pattern.h"

/* With one value to an entry, scattering it costs less than fetching its weight through the slots
 * of a transposed pattern would, even a cached one. `dtype` is float32 or float64. */
OpdockStatus spmv_scatter(OpResource *res, const Pattern *pattern, OpdockDType dtype,
                          const void *weights, const void *source, void *out);
