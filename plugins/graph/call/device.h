/* All that the operators need from a device. The rest of the plugin does not know where it runs. */
#ifndef OPDOCK_GRAPH_CALL_DEVICE_H
#define OPDOCK_GRAPH_CALL_DEVICE_H

#include "attention.h"
#include "fold.h"
#include "softmax.h"

typedef struct BadId {
    int64_t position; /* -1 if there is none */
    int64_t id;
} BadId;

typedef struct Device {
    void *(*allocate)(OpResource *res, int64_t count, int64_t item_size);
    OpdockStatus (*zero)(OpResource *res, void *to, int64_t bytes);
    /* Finds the first of `count` ids outside [lowest, limit). */
    OpdockStatus (*find_bad_id)(OpResource *res, Ids ids, int64_t count, int64_t lowest,
                                int64_t limit, BadId *found);
    /* Finds the first group of more than one edge, or -1. */
    OpdockStatus (*find_shared_group)(OpResource *res, const Walk *walk, int64_t *group);
    /* The graph with its sources, or its destinations, as rows. */
    OpdockStatus (*by_node)(OpResource *res, const MXTensor *graph, int32_t target,
                            Pattern *pattern);
    /* The same without the nodes that have no edges, at a cost that does not grow with those. */
    OpdockStatus (*by_used_node)(OpResource *res, const MXTensor *graph, int32_t target,
                                 Pattern *pattern);
    /* Groups the edges by the row that a side's mapping gives them, in the order of their ids. */
    OpdockStatus (*by_mapping)(OpResource *res, const MXTensor *graph, const Side *side,
                               Walk *walk);
    /* The general path, for any op, reducer, target, broadcast and mapping. A gradient needs at
     * least one column. */
    OpdockStatus (*fold)(OpResource *res, const Fold *fold);
    /* Does a FOLD_OUTPUT or FOLD_GRADIENT with a tuned kernel and sets *done, if it has one. */
    OpdockStatus (*shortcut)(OpResource *res, const Fold *fold, const void *output, bool *done);
    SoftmaxKernel *softmax;
    AttentionKernel *attend;
} Device;

extern const Device cpu_device;
extern const Device cuda_device;

static inline const Device *device_of(const OpdockCall *call) {
#ifdef OPDOCK_WITH_CUDA
    if (call->outputs[0]->device_type == OPDOCK_CUDA) {
        return &cuda_device;
    }
#endif
    return &cpu_device;
}

#endif
