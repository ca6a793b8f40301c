/* construct.c has the public constructors of tensors. The other constructors use these parts. */
#pragma once

#include "tensor.h"

/* Hands a new tensor to the caller, or says that there was no memory for one like `view`. */
OpdockStatus deliver_tensor(OpdockTensor *made, const MXTensor *view, OpdockTensor **tensor,
                            OpdockError *error);

/* Checks that `values` can be those of a sparse tensor like `view` with `nnz` indices. */
OpdockStatus check_values(const MXTensor *view, int64_t nnz, const OpdockTensor *values,
                          OpdockError *error);

/* Makes a tensor like `view` that takes `pattern`, and shares `values` (which may be NULL) or a
 * compact copy of them. Returns NULL if there is no memory or `pattern` is NULL. */
OpdockTensor *tensor_from_parts(const MXTensor *view, Pattern *pattern, OpdockTensor *values);
