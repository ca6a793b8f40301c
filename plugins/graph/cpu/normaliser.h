/* A softmax is e^(x - peak) * scale, where peak is its largest x. The peak starts at the lowest
 * finite number and an empty sum gives scale 0, so that a group that is all -inf gets 0. */
#pragma once

#include <math.h>

#include "lanes.h"

#define LOWEST ((Real)(IS_FLOAT32 ? -FLT_MAX : -DBL_MAX))

typedef struct Normaliser {
    Real peak;
    Real scale;
} Normaliser;

static inline Real scale_for(double total) {
    return total == 0 ? 0 : (Real)(1 / total);
}

/* Returns the normaliser of a group whose pieces, `stride` Reals apart, were each normalised alone.
 * Each piece's scale becomes the factor that corrects it. */
static inline Normaliser join_normalisers(Real *peaks, Real *scales, int64_t count,
                                          int64_t stride) {
    double peak = LOWEST;
    for (int64_t i = 0; i < count * stride; i += stride) {
        peak = fmax(peak, peaks[i]);
    }
    double total = 0;
    for (int64_t i = 0; i < count * stride; i += stride) {
        scales[i] = scales[i] == 0 ? 0 : (Real)(exp(peaks[i] - peak) / scales[i]);
        total += scales[i];
    }
    const Real scale = scale_for(total);
    for (int64_t i = 0; i < count * stride; i += stride) {
        scales[i] *= scale;
    }
    return (Normaliser){(Real)peak, scale};
}
