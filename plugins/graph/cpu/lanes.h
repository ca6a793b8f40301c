/* These functions do arithmetic on the vectors of one build of a kernel (see common/variants.h). */
#pragma once

#include <float.h>

#include "common/vector.h"

/* A Whole is an integer as wide as a Real, and Bits is a vector of them. */
typedef __typeof__(_Generic((Real)0, float : INT32_C(0), default : INT64_C(0))) Whole;
typedef Whole Bits __attribute__((vector_size(VECTOR_BYTES)));

#define IS_FLOAT32 (sizeof(Real) == sizeof(float))

SPECIALISED Vector splat(Real value) {
    return value - (Vector){0};
}

SPECIALISED Vector choose(Bits mask, Vector yes, Vector no) {
    return (Vector)((mask & (Bits)yes) | (~mask & (Bits)no));
}

SPECIALISED Bits is_nan(Vector x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* Where either is NaN, these give b. Written lane by lane, each compiles to one instruction. */
SPECIALISED Vector larger(Vector a, Vector b) {
    Vector result = {0};
    for (int lane = 0; lane < LANES; lane++) {
        result[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    }
    return result;
}

SPECIALISED Vector smaller(Vector a, Vector b) {
    Vector result = {0};
    for (int lane = 0; lane < LANES; lane++) {
        result[lane] = a[lane] < b[lane] ? a[lane] : b[lane];
    }
    return result;
}

/* Returns e^x for x up to 0, to about one unit in the last place, and 0 where that would be
 * subnormal. It is 2^n e^r, for the whole n that leaves |r| < ln(2) / 2, with Taylor's series for
 * e^r. */
SPECIALISED Vector exponential(Vector x) {
    const int degree = IS_FLOAT32 ? 7 : 13;
    const int fraction_bits = (IS_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
    const int bias = (IS_FLOAT32 ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
    /* Adding this rounds to a whole number, and leaves its biased form in the lowest bits. */
    const Real shift = (Real)((INT64_C(3) << (fraction_bits - 1)) + bias);
    const Bits vanishes = x < (Real)(IS_FLOAT32 ? -87 : -708);
    const Vector shifted = x * (Real)1.4426950408889634 + shift;
    const Vector n = shifted - shift;
    /* ln(2) is in two parts, the first so short that its product with n is exact. */
    const Vector r = x - n * (Real)0.693359375 + n * (Real)2.1219444005469058e-4;
    double factorial = IS_FLOAT32 ? 5040 : 6227020800; /* of the degree */
    Vector series = splat((Real)(1 / factorial));
    UNROLLED for (int k = degree; k > 0; k--) {
        factorial /= k;
        series = series * r + (Real)(1 / factorial);
    }
    const Vector power = (Vector)(((Bits)shifted & (Whole)(2 * bias + 1)) << fraction_bits);
    return (Vector)((Bits)(series * power) & ~vanishes);
}
