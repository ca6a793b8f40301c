#ifndef OPDOCK_SPARSE_SELECTION_H
#define OPDOCK_SPARSE_SELECTION_H

#include "map.h"

/* Row or column k of `out` = its source in x, or nothing. `out` has the storage type of x, and is
 * sized here. Any dtype will do. */
OpdockStatus select_mapped(OpResource *res, const Map *map, const MXTensor *x, MXTensor *out);

#endif
