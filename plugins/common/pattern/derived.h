/* These functions derive one pattern from another. The result goes into the host's pattern cache,
 * so a prepared tensor pays for it once. */
#pragma once

#include "pattern.h"

/* Gives the rows of a csr or csc matrix, or if `transposed`, its columns. */
OpdockStatus pattern_by_rows(OpResource *res, const MXTensor *matrix, bool transposed,
                             Pattern *result);

/* Gives the columns as rows. Repeated entries keep their order. */
OpdockStatus pattern_transpose(OpResource *res, const Pattern *pattern, Pattern *result);

/* Gives the rows that have entries. */
OpdockStatus pattern_compact(OpResource *res, const Pattern *pattern, Pattern *result);

/* Gives the columns that have entries, as rows, at a cost that does not grow with the other
 * columns. */
OpdockStatus pattern_transpose_compact(OpResource *res, const Pattern *pattern, Pattern *result);
