/* The CPU and CUDA share these ways to compute in double on arrays of float32 or float64. */
#pragma once

#include <opdock/plugin.h>

/* A sum that overflowed is taken again in double, with each term times SHRINK. That is exact, and
 * leaves room for 2^63 terms of any size. */
#define SHRINK 0x1p-64

OPDOCK_INLINE double real_at(const void *data, OpdockDType dtype, int64_t i) {
    return dtype == OPDOCK_FLOAT32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

OPDOCK_INLINE void set_real(void *data, OpdockDType dtype, int64_t i, double value) {
    if (dtype == OPDOCK_FLOAT32) {
        ((float *)data)[i] = (float)value;
    } else {
        ((double *)data)[i] = value;
    }
}
