/* The CPU's vector code, which is built for each instruction set and float type. */
#ifndef OPDOCK_GRAPH_CPU_KERNELS_H
#define OPDOCK_GRAPH_CPU_KERNELS_H

#include "common/variants.h"
#include "graph/call/device.h"

/* The Device.shortcut for the max or min of the sources' rows. It needs edge ids that fit an int32,
 * and rows no shorter than a vector. Forward gives up if a message may be NaN. */
typedef OpdockStatus CopyExtremes(OpResource *res, const Fold *fold, const void *output,
                                  bool *done);

DECLARE_VARIANTS(CopyExtremes, copy_extremes);
DECLARE_VARIANTS(SoftmaxKernel, softmax);
DECLARE_VARIANTS(AttentionKernel, attend);

#endif
