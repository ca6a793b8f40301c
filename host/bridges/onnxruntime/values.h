/* These functions read the runtime's values and errors as ours. */
#pragma once

#include "api.h"
#include "flat/error.h"

/* Takes over what a function of the runtime returned. */
OpdockStatus onnx_check(const OnnxApi *api, OrtStatus *status, OpdockError *error);

/* Returns the error as the runtime's, or NULL if the status is no failure. */
OrtStatus *onnx_status(const OnnxApi *api, OpdockStatus status, const OpdockError *error);

/* Describes a value, with its sizes in `shape`. The dtype is 0 if the value is NULL, or if the flat
 * call takes no such dtype or rank. Only a node of the CUDA provider has values on a GPU. */
OpdockStatus onnx_describe(const OnnxApi *api, const OrtValue *value, bool may_be_on_gpu,
                           OpdockArray *array, int64_t shape[FLAT_MAX_RANK], OpdockError *error);
