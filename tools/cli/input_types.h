/* The dtype and storage type in which a file is given to an operator. */
#ifndef OPDOCK_CLI_INPUT_TYPES_H
#define OPDOCK_CLI_INPUT_TYPES_H

#include "io/io.h"

/* `files` and `dtypes` have an element for each input, which is empty and 0 for one that is left
 * out. `forced`, unless it is 0, is for all inputs that hold values. */
void choose_dtypes(const OpdockOpDef *op, const Contents *files, OpdockDType forced,
                   OpdockDType *dtypes);

/* No file has row_sparse and only SciPy's have csc, yet an operator may take nothing else. */
OpdockStorage choose_storage(const OpdockOpDef *op, uint32_t input, const Contents *file);

#endif
