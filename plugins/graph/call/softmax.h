/* A call of edge_softmax as plain data, for the CPU and CUDA. */
#ifndef OPDOCK_GRAPH_CALL_SOFTMAX_H
#define OPDOCK_GRAPH_CALL_SOFTMAX_H

#include "common/pattern/pattern.h"

/* Every array has `width` values for each edge, and none is empty. */
typedef struct Softmax {
    const MXTensor *graph;
    OpdockIsa isa;
    OpdockDType dtype;
    int32_t by;     /* TARGET_SRC or TARGET_DST */
    Pattern groups; /* the graph with those nodes as rows; it may be compact */
    int64_t width;
    const void *values;       /* the logits, or in backward the output */
    const void *out_gradient; /* NULL in forward */
    void *result;
} Softmax;

typedef OpdockStatus SoftmaxKernel(OpResource *res, const Softmax *softmax);

#endif
