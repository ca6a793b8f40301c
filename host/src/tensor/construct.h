/* What the public constructors of tensors share. */
#pragma once

#include "tensor.h"

/* Hands a new tensor to the caller, or says that there was no memory for one like `view`. */
OpdockStatus deliver_tensor(OpdockTensor *made, const MXTensor *view, OpdockTensor **tensor,
                            OpdockError *error);

/* Checks that `values` can be those of a sparse tensor like `view` with `nnz` indices. */
OpdockStatus check_values(const MXTensor *view, int64_t nnz, const OpdockTensor *values,
                          OpdockError *error);

/* A tensor like `view` that takes `pattern` and shares `values`, or a compact copy of them; with
 * NULL for those, it has none. NULL if there is no memory, or `pattern` is NULL. */
OpdockTensor *tensor_from_parts(const MXTensor *view, Pattern *pattern, OpdockTensor *values);
