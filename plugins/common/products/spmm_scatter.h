/* This takes spmm() along the transpose of a pattern, without making that transpose: each entry
 * adds its weight times source[row(p)] into out[column(p)]. The result has the same bits either
 * way. */
#pragma once

#include "spmm.h"

/* Returns whether spmm_scatter() can do this sum, and sooner than transposing first would. */
bool scattering_pays(const OpResource *res, const Pattern *pattern, const Spmm *sum);

/* `pattern` has sorted rows and no slots. `sum` has one weight an entry, and is no mean. */
OpdockStatus spmm_scatter(OpResource *res, const Pattern *pattern, const Spmm *sum);
