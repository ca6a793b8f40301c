/* The steps of message passing are the same on every device, which supplies only the loops. */
#pragma once

#include "common/ids.h"
#include "fold.h"

typedef struct Device {
    /* These two give scratch on the device, and set its memory to zero. */
    void *(*allocate)(OpResource *res, int64_t count, int64_t item_size);
    OpdockStatus (*clear)(OpResource *res, void *to, int64_t bytes);
    FindStrayId *find_stray;
    /* Gives the graph with its sources as rows, or if `transposed` its destinations. */
    OpdockStatus (*by_node)(OpResource *res, const MXTensor *graph, bool transposed, Pattern *rows);
    /* Groups the edges by the row that a side's mapping gives them, in the order of their ids. */
    OpdockStatus (*by_mapping)(OpResource *res, const MXTensor *graph, const Side *side,
                               Walk *walk);
    /* Finds the first group of more than one edge, or -1. */
    OpdockStatus (*find_shared_group)(OpResource *res, const Walk *walk, int64_t *group);
    /* Does a FOLD_OUTPUT or FOLD_GRADIENT with a tuned kernel and sets *done, if there is one. */
    OpdockStatus (*shortcut)(OpResource *res, const Fold *fold, const void *output, bool *done);
    /* Does any fold, whatever its op, reducer, targets and mappings. A gradient needs a column. */
    OpdockStatus (*fold_generally)(OpResource *res, const Fold *fold);
} Device;

/* Runs binary_reduce or copy_reduce. */
OpdockStatus pass_messages(const OpdockCall *call, OpResource *res, const Device *device);
