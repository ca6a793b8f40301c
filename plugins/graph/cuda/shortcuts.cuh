/* These kernels do the commonest calls on a GPU, in their own dtype and with vector loads. */
#pragma once

#include "edges.cuh"

/* Does the fold and sets *done, if there is a kernel for it. */
OpdockStatus shortcut_on_cuda(OpResource *res, const Fold *fold, const void *output, bool *done);
