/* The operators of the plugin, which plugin.c lists, and what their declarations share. */
#ifndef OPDOCK_GRAPH_OPERATORS_H
#define OPDOCK_GRAPH_OPERATORS_H

#include "common/variants.h"
#include "targets.h"

extern const OpdockOpDef attention_op;
extern const OpdockOpDef binary_reduce_op;
extern const OpdockOpDef copy_reduce_op;
extern const OpdockOpDef edge_softmax_op;

#define GRAPH_INPUT                                                                                \
    .name = "graph", .flags = OPDOCK_ARG_GRAPH,                                                    \
    .doc = "Sources x destinations: entry (u, v) is an edge from u to v."

#define CPU_HOOKS(forward_hook, backward_hook)                                                     \
    .isa = BEST_ISA, .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS,                  \
    .forward = (forward_hook), .backward = (backward_hook)

/* Refuses a tensor without one row for each of the graph's sources, destinations or edges. The
 * message ends with `hint`. */
OpdockStatus check_rows(OpResource *res, const char *name, const MXTensor *tensor,
                        const MXTensor *graph, int32_t target, const char *hint);

#endif
