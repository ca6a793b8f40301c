/* These functions read and write tensors on the CPU. */
#pragma once

#include <math.h>

#include "io/element.h"
#include "io/entries.h"

/* Releases and clears a list of OPDOCK_MAX_ARGS tensors. */
static inline void release_tensors(OpdockTensor **tensors) {
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        if (tensors[i]) {
            release_tensor(&tensors[i]);
        }
    }
}

static inline bool is_float32_or_64(OpdockDType dtype) {
    return dtype == OPDOCK_FLOAT32 || dtype == OPDOCK_FLOAT64;
}

/* A complex number gives its real part. */
static inline double real_value(const MXTensor *tensor, int64_t i) {
    return is_float32_or_64(tensor->dtype)
               ? opdock_value(tensor, i)
               : (double)element_get(tensor->data, tensor->dtype, i).real;
}

static inline void set_value(const MXTensor *tensor, int64_t i, double real, double imaginary) {
    if (is_float32_or_64(tensor->dtype)) {
        opdock_set_value(tensor, i, real);
    } else {
        (void)element_set(tensor->data, tensor->dtype, i, (Element){real, imaginary});
    }
}

static inline int64_t value_bytes(const MXTensor *tensor) {
    return tensor->count * OPDOCK_DTYPE_BYTES(tensor->dtype);
}

/* Returns the distance from 1 to the next number, or 0 for whole numbers. */
static inline double dtype_epsilon(OpdockDType dtype) {
    return dtype_is_whole(dtype)                                  ? 0
           : dtype == OPDOCK_BFLOAT16                             ? 0x1p-7
           : dtype == OPDOCK_FLOAT16                              ? 0x1p-10
           : dtype == OPDOCK_FLOAT32 || dtype == OPDOCK_COMPLEX64 ? 0x1p-23
                                                                  : 0x1p-52;
}

/* The text has all the digits that tell the value from its neighbours. */
static inline Phrase value_text(const void *values, OpdockDType dtype, int64_t i) {
    return element_text(element_get(values, dtype, i), dtype,
                        dtype_epsilon(dtype) < 0x1p-23 ? 17 : 9);
}

/* Raises *largest to the size of each finite value, and returns whether all are finite. */
static inline bool raise_to_largest(const MXTensor *tensor, double *largest) {
    bool all_finite = true;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double size = fabs(real_value(tensor, i));
        all_finite &= isfinite(size) != 0;
        *largest = size > *largest && isfinite(size) ? size : *largest;
    }
    return all_finite;
}
