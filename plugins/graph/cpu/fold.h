/* This is the CPU's general path for message passing. */
#pragma once

#include "graph/call/fold.h"

OpdockStatus fold_on_cpu(OpResource *res, const Fold *fold);
