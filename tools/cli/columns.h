/* Matrix Market has no vectors: people, SciPy and our own writer store one as a column. */
#ifndef OPDOCK_CLI_COLUMNS_H
#define OPDOCK_CLI_COLUMNS_H

#include "request.h"

/* If inference refuses the job's inputs but takes them with some of `columns` (a bit for each
 * input) as vectors, makes those vectors. Otherwise the inputs stay as they are, for the call to
 * explain. */
OpdockStatus take_columns_as_vectors(Job *job, uint64_t columns, OpdockError *error);

#endif
