/* row_sum() along the transpose of a pattern, without making that transpose: each entry adds its
 * weight times source[row(p)] into out[column(p)]. The result has the same bits either way. */
#ifndef OPDOCK_COMMON_PRODUCTS_SPMM_SCATTER_H
#define OPDOCK_COMMON_PRODUCTS_SPMM_SCATTER_H

#include "spmm.h"

/* Whether row_scatter() can do this sum, and sooner than transposing first would. */
bool scattering_pays(const OpResource *res, const Pattern *pattern, const RowSum *sum);

/* `pattern` has sorted rows and no slots. `sum` has one weight an entry, and is no mean. */
OpdockStatus row_scatter(OpResource *res, const Pattern *pattern, const RowSum *sum);

#endif
