/* This is the CPU's general path for message passing. */
#ifndef OPDOCK_GRAPH_CPU_FOLD_H
#define OPDOCK_GRAPH_CPU_FOLD_H

#include "graph/call/fold.h"

OpdockStatus fold_on_cpu(OpResource *res, const Fold *fold);

#endif
