/* edge_softmax on the CPU. */
#ifndef OPDOCK_GRAPH_SOFTMAX_KERNEL_H
#define OPDOCK_GRAPH_SOFTMAX_KERNEL_H

#include "common/pattern.h"
#include "common/variants.h"

/* Every array has `width` values for each edge, and each row of `groups` is one softmax. */
typedef struct Softmax {
    Pattern groups;
    int64_t width;
    const void *values;       /* the logits, or in backward the output */
    const void *out_gradient; /* NULL in forward */
    void *result;
} Softmax;

typedef OpdockStatus SoftmaxKernel(OpResource *res, const Softmax *softmax);
DECLARE_VARIANTS(SoftmaxKernel, softmax);

#endif
