/* The steps of message passing, forward and backward, on any device. */
#ifndef OPDOCK_GRAPH_CALL_PASSING_H
#define OPDOCK_GRAPH_CALL_PASSING_H

#include "device.h"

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

/* Whether the call takes the maximum or minimum of its sources' own rows, which have 16 bytes or
 * more, along edges whose numbers fit an int32. */
bool copies_extremes(const Messages *messages);

#endif
