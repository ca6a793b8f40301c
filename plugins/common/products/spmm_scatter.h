/* These take spmm() along the transpose of a pattern, without making that transpose: each entry
 * adds its weight times source[row(p)] into out[column(p)]. */
#pragma once

#include "spmm.h"

/* Returns whether spmm_scatter() can do this sum, and sooner than transposing first would. */
bool scattering_pays(const OpResource *res, const Pattern *pattern, const Spmm *sum);

/* `pattern` has sorted rows and no slots. `sum` has one weight an entry, and is no mean. The
 * result has the same bits as that of spmm(). */
OpdockStatus spmm_scatter(OpResource *res, const Pattern *pattern, const Spmm *sum);

/* This is for weighted rows of one value, whose scattering costs less than fetching their weights
 * through the slots of a transposed pattern would, even a cached one. */
OpdockStatus spmv_scatter(OpResource *res, const Pattern *pattern, const Spmm *sum);
