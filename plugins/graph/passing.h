/* Message passing on any device: the steps of forward and backward, and what a device provides.
 *
 * Every result is a fold over groups of edges, one group for each row that is written. The output
 * groups the edges by their output row, and an operand's gradient by their row of that operand. So
 * no two threads ever add to one value. */
#ifndef OPDOCK_GRAPH_PASSING_H
#define OPDOCK_GRAPH_PASSING_H

#include "common/pattern.h"
#include "messages.h"

/* A graph's edges in groups, which are the rows of `pattern`. */
typedef struct Walk {
    Pattern pattern;
    /* Whether the pattern is the graph by sources or by destinations. If neither (TARGET_EDGE),
     * its indices are edge ids, whose ends are listed below. */
    int32_t by;
    bool edge_by_edge; /* each edge is a group of its own instead, numbered as the edge is */
    Ids sources;
    Ids destinations;
} Walk;

OPDOCK_INLINE Edge edge_at(const Walk *walk, int64_t row, int64_t index, int64_t slot) {
    if (walk->by == TARGET_EDGE) {
        const Edge edge = {id_at(walk->sources, index), id_at(walk->destinations, index), index};
        return edge;
    }
    const Edge edge = {walk->by == TARGET_SRC ? row : index, walk->by == TARGET_SRC ? index : row,
                       slot};
    return edge;
}

OPDOCK_INLINE int64_t group_size(const Walk *walk, int64_t group) {
    const Ids starts = {walk->pattern.indptr, walk->pattern.index_dtype};
    return walk->edge_by_edge ? 1 : id_at(starts, group + 1) - id_at(starts, group);
}

enum { FOLD_OUTPUT, FOLD_TALLIES, FOLD_GRADIENT };

typedef struct Fold {
    Messages messages; /* in backward, the data of OUT is its gradient */
    int32_t kind;
    int32_t side; /* whose rows are written: OUT, or the operand that gets a gradient */
    Walk walk;    /* of that side */
    void *result;
    /* For a gradient, if the reducer needs them: */
    Walk by_output;
    const Tally *tallies;
} Fold;

typedef struct BadId {
    int64_t position; /* -1 if there is none */
    int64_t id;
} BadId;

typedef struct Device {
    void *(*allocate)(OpResource *res, int64_t count, int64_t item_size);
    /* Finds the first of `count` ids outside [lowest, limit). */
    OpdockStatus (*find_bad_id)(OpResource *res, Ids ids, int64_t count, int64_t lowest,
                                int64_t limit, BadId *found);
    /* Finds the first group of more than one edge, or -1. */
    OpdockStatus (*find_shared_group)(OpResource *res, const Walk *walk, int64_t *group);
    /* The graph with its sources, or its destinations, as rows. */
    OpdockStatus (*by_node)(OpResource *res, const MXTensor *graph, int32_t target,
                            Pattern *pattern);
    /* Groups the edges by the row that a side's mapping gives them, in the order of their ids. */
    OpdockStatus (*by_mapping)(OpResource *res, const MXTensor *graph, const Side *side,
                               Walk *walk);
    OpdockStatus (*fold)(OpResource *res, const Fold *fold);
    /* Does a FOLD_OUTPUT or FOLD_GRADIENT with a tuned kernel and sets *done, if it has one. */
    OpdockStatus (*shortcut)(OpResource *res, const Fold *fold, const void *output, bool *done);
} Device;

extern const Device cpu_device;
extern const Device cuda_device;

OpdockStatus pass_forward(OpResource *res, const Device *device, const Messages *messages);

/* `gradients` has the memory for those of LHS and RHS, or NULL where there is none to write. */
OpdockStatus pass_backward(OpResource *res, const Device *device, const Messages *messages,
                           void *out_gradient, void *const gradients[2]);

/* The commonest calls are the three faces of one sum over edges (u, v), heads h and columns j,
 *
 *     edge[h] * source[u][h][j] * destination[v][h][j],
 *
 * and the gradient of one face is another: each finds one factor from the other two, with the row
 * kernels of sparse matrix products. */
typedef struct Product {
    int32_t result; /* the target to find */
    int64_t heads;
    const void *factors[3]; /* by target; a copy has NULL for TARGET_EDGE */
} Product;

/* Whether the fold is such a product, apart from the division of a mean. */
bool is_product(const Fold *fold, Product *product);

#endif
