/* sum_terms() adds up stored values by row, by column or in all. Its adjoint spreads a vector or a
 * scalar over stored positions.
 *
 * Both may multiply each term by the value that `factor`, of the same shape and any storage type,
 * has at its position. Where `factor` stores none, the term is 0, even if the rest is infinite. */
#pragma once

#include "sparse/view/lines.h"

typedef struct Terms {
    int dim; /* that numbers the items of the vector, or NO_DIM for a scalar */
    double alpha;
    const MXTensor *factor; /* may be NULL */
} Terms;

enum { NO_DIM = -1 };

/* Computes sums[k] = alpha times the sum of x * factor over row or column k, added up in double. */
OpdockStatus sum_terms(OpResource *res, Terms terms, const MXTensor *x, const MXTensor *sums);

/* Computes out = alpha * vector[k] * factor, at each position that it stores in row or column k. */
OpdockStatus spread_terms(OpResource *res, Terms terms, const MXTensor *vector,
                          const MXTensor *out);
