/* Entries, in any order and with any repeats, are compressed here into a sparse tensor. */
#pragma once

#include "tensor.h"

/* Returns the outline of the tensor that these entries and values make on the CPU. */
static inline MXTensor entries_outline(const OpdockEntries *entries, const OpdockTensor *values) {
    return (MXTensor){.ndim = entries->ndim,
                      .shape = (int64_t *)entries->shape,
                      .dtype = values ? values->view.dtype : OPDOCK_BOOL,
                      .stype = entries->stype,
                      .device_type = OPDOCK_CPU};
}

/* The arrays must be on the CPU, and the caller must have checked all but the indices in them. */
OpdockStatus compress_entries(OpdockHost *host, const OpdockEntries *entries, OpdockTensor *values,
                              OpdockTensor **tensor, OpdockError *error);
