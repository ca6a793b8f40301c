#define OPDOCK_PLUGIN_HINTS OPDOCK_HINT_INTERRUPTIBLE
#include "graph/ops/operators.h"

static OpdockOpDef operators[4];

/* The descriptor needs one array, which C cannot initialise from other files' constants. */
__attribute__((constructor)) static void collect_operators(void) {
    operators[0] = binary_reduce_op;
    operators[1] = copy_reduce_op;
    operators[2] = edge_softmax_op;
    operators[3] = attention_op;
}

OPDOCK_PLUGIN("graph", "1.0.0", "Message passing for graph neural networks.", operators)
