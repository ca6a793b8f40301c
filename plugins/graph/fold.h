/* The general path on the CPU, which takes every op, reducer, target, broadcast and mapping. */
#ifndef OPDOCK_GRAPH_FOLD_H
#define OPDOCK_GRAPH_FOLD_H

#include "passing.h"

OpdockStatus fold_on_cpu(OpResource *res, const Fold *fold);

#endif
