/* Several operators share these checks. `name` is the argument's name, for the message. */
#pragma once

#include "common/ids.h"

/* ---- For inference ------------------------------------------------------------------------- */

OpdockStatus check_matrix(OpResource *res, const char *name, const MXTensor *tensor);
OpdockStatus check_vector(OpResource *res, const char *name, const MXTensor *tensor);

/* Checks that x has rows (dim 0), as all but a scalar have, or columns (dim 1), as only a matrix
 * has. */
OpdockStatus check_dim(OpResource *res, const MXTensor *x, int64_t dim);

/* Checks that `vector` has one item for each row (dim 0) or column (dim 1) of x. */
OpdockStatus check_one_each(OpResource *res, const char *name, const MXTensor *vector,
                            const MXTensor *x, int64_t dim);

OpdockStatus check_same_shape(OpResource *res, const char *name, const MXTensor *tensor,
                              const char *other_name, const MXTensor *other);

static inline const char *dim_noun(int64_t dim) {
    return dim ? "columns" : "rows";
}

/* ---- For kernels --------------------------------------------------------------------------- */

typedef enum Negatives { REFUSE_NEGATIVES, ALLOW_NEGATIVES } Negatives;

/* Checks with `find` that each id names a row (dim 0) or column (dim 1) of `tensor`. Backward must
 * check again, since the caller may have changed the ids. `advice` ends the message for an id that
 * is too large. */
OpdockStatus check_ids(OpResource *res, FindStrayId *find, const char *name, const MXTensor *ids,
                       Negatives negatives, const MXTensor *tensor, int64_t dim,
                       const char *advice);
