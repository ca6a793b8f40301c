#include "targets.h"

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
