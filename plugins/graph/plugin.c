#define OPDOCK_PLUGIN_HINTS OPDOCK_HINT_INTERRUPTIBLE
#include "graph/ops/operators.h"

OpdockStatus check_rows(OpResource *res, const char *name, const MXTensor *tensor,
                        const MXTensor *graph, int32_t target, const char *hint) {
    static const char *const nouns[] = {"sources", "destinations", "edges"};
    if (tensor->ndim == 0) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "%s is a scalar, but needs a row for each of the graph's %s", name,
                           nouns[target]);
    }
    if (opdock_sizes_differ(tensor->shape[0], count_of(graph, target))) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "%s has %" PRId64 " rows, but the graph has %" PRId64 " %s%s", name,
                           tensor->shape[0], count_of(graph, target), nouns[target], hint);
    }
    return OPDOCK_OK;
}

static OpdockOpDef operators[4];

/* The descriptor needs one array, which C cannot initialise from other files' constants. */
__attribute__((constructor)) static void collect_operators(void) {
    operators[0] = binary_reduce_op;
    operators[1] = copy_reduce_op;
    operators[2] = edge_softmax_op;
    operators[3] = attention_op;
}

OPDOCK_PLUGIN("graph", "1.0.0", "Message passing for graph neural networks.", operators)
