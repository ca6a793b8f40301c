/* The kernels of both devices read a call of edge_softmax as this plain data. */
#pragma once

#include "common/pattern/pattern.h"
#include "targets.h"

typedef struct SoftmaxAttrs {
    int32_t norm_by;
} SoftmaxAttrs;

/* Every array has `width` values for each edge. */
typedef struct Softmax {
    const MXTensor *graph;
    OpdockDType dtype;
    int32_t by;     /* TARGET_SRC or TARGET_DST: the nodes whose edges form the groups */
    bool compact;   /* whether to leave out the nodes that have no edges */
    Pattern groups; /* the graph with those nodes as rows, which the CPU's hook fills in */
    int64_t width;
    const void *values;       /* the logits, or in backward the output */
    const void *out_gradient; /* NULL in forward */
    void *result;             /* NULL if there is nothing to write */
} Softmax;

Softmax softmax_of(const OpdockCall *call);
