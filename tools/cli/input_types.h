/* The command chooses the dtype, storage type and rank in which an operator gets a file. */
#pragma once

#include "io/io.h"

/* `files` and `dtypes` have an element for each input, which is empty and 0 for one that is left
 * out. `forced`, unless it is 0, is for all inputs that hold values. */
void choose_dtypes(const OpdockOpDef *op, const Contents *files, OpdockDType forced,
                   OpdockDType *dtypes);

/* No file has row_sparse and only SciPy's have csc, yet an operator may take nothing else. */
OpdockStorage choose_storage(const OpdockOpDef *op, uint32_t input, const Contents *file);

/* Matrix Market has no vectors, so everyone stores one as a column. If inference refuses the inputs
 * but takes them with some of `columns` (a bit for each input) as vectors, this makes those
 * vectors. */
OpdockStatus take_columns_as_vectors(OpdockHost *host, OpdockBinding *binding,
                                     OpdockTensor **inputs, uint64_t columns, OpdockError *error);
