/* The max or min of the sources' rows, and its gradient. */
#ifndef OPDOCK_GRAPH_EXTREME_KERNEL_H
#define OPDOCK_GRAPH_EXTREME_KERNEL_H

#include "common/variants.h"
#include "passing.h"

/* A Device.shortcut. It needs edge ids that fit an int32, and rows no shorter than a vector.
 * Forward gives up, and leaves *done false, if a message may be NaN. */
typedef OpdockStatus CopyExtremes(OpResource *res, const Fold *fold, const void *output,
                                  bool *done);
DECLARE_VARIANTS(CopyExtremes, copy_extremes);

#endif
