/* index_select, gather and range_select share their kernels, and both devices share this file. */
#pragma once

#include "sparse/view/checks.h"

/* Row or column k of the output is alpha times row or column index[k] of x. If the call has no
 * index, it is row or column start + k. parseAttrs sets the fields that an operator does not
 * declare. */
typedef struct SelectAttrs {
    int64_t dim;
    int64_t start;
    int64_t end;
    double alpha;
    Negatives negatives;
} SelectAttrs;

/* Gives the call's index, or NULL if it has none, after checking its ids with `find`. */
static inline OpdockStatus checked_index(const OpdockCall *call, OpResource *res, FindStrayId *find,
                                         const MXTensor **index) {
    const SelectAttrs *attrs = (const SelectAttrs *)call->attrs;
    *index = call->num_inputs > 1 ? call->inputs[1] : NULL;
    return *index ? check_ids(res, find, "index", *index, attrs->negatives, call->inputs[0],
                              attrs->dim, "")
                  : OPDOCK_OK;
}
