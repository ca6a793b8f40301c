#include "values.h"

#include <math.h>

/* The byte arithmetic here is for little-endian machines, as x86-64 and aarch64 both are. */

/* ---- float16 and bfloat16 ------------------------------------------------------------------ */

/* Both have a sign, an exponent and a fraction, as IEEE 754 lays them out. */
typedef struct Half {
    int fraction_bits;
    int bias;
} Half;

enum { HALF_SIGN = 0x8000 };

static Half half_format(OpdockDType dtype) {
    return dtype == OPDOCK_FLOAT16 ? (Half){10, 15} : (Half){7, 127};
}

static double half_to_double(Half format, uint16_t bits) {
    const int one = 1 << format.fraction_bits;
    const int exponent = (bits & ~HALF_SIGN) / one;
    const int fraction = bits % one;
    double size = fraction ? NAN : INFINITY;
    if (exponent <= 2 * format.bias) {
        size = ldexp(exponent ? one + fraction : fraction,
                     (exponent ?: 1) - format.bias - format.fraction_bits);
    }
    return bits & HALF_SIGN ? -size : size;
}

static uint16_t half_from_double(Half format, double value) {
    const int one = 1 << format.fraction_bits;
    const int infinity = (2 * format.bias + 1) * one;
    const double size = fabs(value);
    int bits = isnan(value) ? infinity + one / 2 : infinity;
    if (size < ldexp(2, format.bias)) {
        const int exponent = ilogb(fmax(size, ldexp(2, -format.bias)));
        /* The leading bit adds one to the exponent, and so does a carry from rounding. */
        bits = (exponent + format.bias - 1) * one +
               (int)lrint(ldexp(size, format.fraction_bits - exponent));
    }
    return (uint16_t)(signbit(value) ? bits | HALF_SIGN : bits);
}

/* ---- Sums ---------------------------------------------------------------------------------- */

static double real_at(const Sum *sum, const void *values, int64_t i) {
    return sum->width == sizeof(double) ? ((const double *)values)[i]
           : sum->width == sizeof(float)
               ? ((const float *)values)[i]
               : half_to_double(half_format(sum->dtype), ((const uint16_t *)values)[i]);
}

static uint64_t integer_at(const Sum *sum, const void *values, int64_t i) {
    uint64_t integer = 0;
    values_copy(&integer, (const char *)values + i * sum->width, sum->width);
    return integer;
}

void sum_start(Sum *sum, OpdockDType dtype, const void *first, int64_t bytes) {
    sum->dtype = dtype;
    sum->width = OPDOCK_DTYPE_BYTES(dtype) / (dtype_is_complex(dtype) ? 2 : 1);
    sum->count = bytes >> __builtin_ctzll(sum->width);
    for (int64_t i = 0; i < sum->count; i++) {
        if (dtype_is_floating(dtype)) {
            sum->reals[i] = real_at(sum, first, i);
        } else {
            sum->integers[i] = integer_at(sum, first, i);
        }
    }
}

void sum_add(Sum *sum, const void *terms) {
    for (int64_t i = 0; i < sum->count; i++) {
        if (dtype_is_floating(sum->dtype)) {
            sum->reals[i] += real_at(sum, terms, i);
        } else if (sum->dtype == OPDOCK_BOOL) {
            sum->integers[i] = sum->integers[i] || integer_at(sum, terms, i);
        } else {
            sum->integers[i] += integer_at(sum, terms, i);
        }
    }
}

void sum_store(const Sum *sum, void *values) {
    for (int64_t i = 0; i < sum->count; i++) {
        if (!dtype_is_floating(sum->dtype)) {
            values_copy((char *)values + i * sum->width, &sum->integers[i], sum->width);
        } else if (sum->width == sizeof(double)) {
            ((double *)values)[i] = sum->reals[i];
        } else if (sum->width == sizeof(float)) {
            ((float *)values)[i] = (float)sum->reals[i];
        } else {
            ((uint16_t *)values)[i] = half_from_double(half_format(sum->dtype), sum->reals[i]);
        }
    }
}

/* ---- Zeros --------------------------------------------------------------------------------- */

bool values_are_zero(OpdockDType dtype, const void *values, int64_t count) {
    const int64_t width = OPDOCK_DTYPE_BYTES(dtype) / (dtype_is_complex(dtype) ? 2 : 1);
    const unsigned char *bytes = values;
    for (int64_t i = 0; i < count * OPDOCK_DTYPE_BYTES(dtype); i++) {
        const bool has_sign = dtype_is_floating(dtype) && i % width == width - 1;
        if (bytes[i] & (has_sign ? 0x7F : 0xFF)) {
            return false;
        }
    }
    return true;
}
