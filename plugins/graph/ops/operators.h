/* The operators of the plugin, which plugin.c lists, and what their declarations share. */
#ifndef OPDOCK_GRAPH_OPS_OPERATORS_H
#define OPDOCK_GRAPH_OPS_OPERATORS_H

#include "common/variants.h"
#include "graph/call/targets.h"

extern const OpdockOpDef attention_op;
extern const OpdockOpDef binary_reduce_op;
extern const OpdockOpDef copy_reduce_op;
extern const OpdockOpDef edge_softmax_op;

#define GRAPH_INPUT                                                                                \
    .name = "graph", .flags = OPDOCK_ARG_GRAPH,                                                    \
    .doc = "Sources x destinations: entry (u, v) is an edge from u to v."

/* The elements of an operator's list of kernels. Its hooks, `forward` and `backward`, serve every
 * device through device_of(). */
#ifdef OPDOCK_WITH_CUDA
#define KERNELS(text)                                                                              \
    {.name = "cpu", .isa = BEST_ISA, KERNEL(text)}, {                                              \
        .name = "cuda", .device_type = OPDOCK_CUDA, KERNEL(text)                                   \
    }
#else
#define KERNELS(text)                                                                              \
    { .name = "cpu", .isa = BEST_ISA, KERNEL(text) }
#endif
#define KERNEL(text)                                                                               \
    .signature = (text), .dtypes = "float32|float64",                                              \
    .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS, .forward = forward,               \
    .backward = backward

/* Refuses a tensor without one row for each of the graph's sources, destinations or edges. The
 * message ends with `hint`. */
OpdockStatus check_rows(OpResource *res, const char *name, const MXTensor *tensor,
                        const MXTensor *graph, int32_t target, const char *hint);

#endif
