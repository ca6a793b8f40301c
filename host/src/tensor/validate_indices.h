/* Checking index arrays. The scans have no branches, since they run on every sparse result and on
 * every call with a borrowed pattern; only a failure goes looking for its place. */
#pragma once

#include "pattern.h"

/* Refuses an element outside [0, limit). `name` is the array's, `counted` what the limit counts. */
OpdockStatus validate_range(const char *name, const void *array, OpdockDType dtype, int64_t count,
                            int64_t limit, const char *counted, OpdockError *error);

/* Checks indptr, and that the indices lie within the shape of `tensor`, but not their order. */
OpdockStatus validate_bounds(const MXTensor *tensor, const MXSparse *sparse, OpdockError *error);

/* Whether validate_bounds() would pass, and the indices ascend within each line: strictly, unless
 * `repeats` are allowed. It reads them once, on the threads of `host` unless that is NULL. */
bool pattern_is_valid(OpdockHost *host, const MXTensor *tensor, const MXSparse *sparse,
                      bool repeats);

/* Checks all that <opdock/abi.h> promises of a tensor's pattern. */
OpdockStatus validate_pattern(const MXTensor *tensor, OpdockError *error);
