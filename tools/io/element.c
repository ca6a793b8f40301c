#include "element.h"

#include <math.h>

/* float16 and bfloat16 differ only in how many of their bits are fraction. */
static int fraction_bits(OpdockDType dtype) {
    return dtype == OPDOCK_FLOAT16 ? 10 : 7;
}

static double widen(uint16_t bits, int fraction) {
    const int top = (1 << (15 - fraction)) - 1;
    const int exponent = (bits >> fraction) & top;
    const int low = bits & ((1 << fraction) - 1);
    double size = ldexp(low, 1 - top / 2 - fraction);
    if (exponent == top) {
        size = low ? NAN : INFINITY;
    } else if (exponent > 0) {
        size = ldexp(low + (1 << fraction), exponent - top / 2 - fraction);
    }
    return bits >> 15 ? -size : size;
}

static uint16_t narrow(double value, int fraction) {
    const int top = (1 << (15 - fraction)) - 1;
    const int bias = top / 2;
    int bits = (top << fraction) | (isnan(value) ? 1 << (fraction - 1) : 0);
    if (fabs(value) < ldexp(2, bias)) {
        /* The leading one adds itself to the exponent, and so does a carry from rounding. */
        const int exponent = ilogb(fmax(fabs(value), ldexp(1, 1 - bias)));
        bits = ((exponent + bias - 1) << fraction) +
               (int)nearbyint(ldexp(fabs(value), fraction - exponent));
    }
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

/* C has a type for each of these dtypes. */
#define EACH_PLAIN_DTYPE(CASE)                                                                     \
    CASE(OPDOCK_INT8, int8_t)                                                                      \
    CASE(OPDOCK_INT16, int16_t)                                                                    \
    CASE(OPDOCK_INT32, int32_t)                                                                    \
    CASE(OPDOCK_INT64, int64_t)                                                                    \
    CASE(OPDOCK_UINT8, uint8_t)                                                                    \
    CASE(OPDOCK_UINT16, uint16_t)                                                                  \
    CASE(OPDOCK_UINT32, uint32_t)                                                                  \
    CASE(OPDOCK_UINT64, uint64_t)                                                                  \
    CASE(OPDOCK_BOOL, uint8_t)                                                                     \
    CASE(OPDOCK_FLOAT32, float)                                                                    \
    CASE(OPDOCK_FLOAT64, double)

static OpdockDType part_dtype(OpdockDType dtype) {
    return dtype == OPDOCK_COMPLEX64 ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
}

static long double get_real(const void *array, OpdockDType dtype, int64_t i) {
#define GET(code, Type)                                                                            \
    case code:                                                                                     \
        return ((const Type *)array)[i];
    switch (dtype) {
        EACH_PLAIN_DTYPE(GET)
    default:
        return widen(((const uint16_t *)array)[i], fraction_bits(dtype));
    }
}

Element element_get(const void *array, OpdockDType dtype, int64_t i) {
    if (dtype_kind(dtype) != KIND_COMPLEX) {
        return (Element){get_real(array, dtype, i), 0};
    }
    return (Element){get_real(array, part_dtype(dtype), 2 * i),
                     (double)get_real(array, part_dtype(dtype), 2 * i + 1)};
}

static bool in_whole_range(long double value, OpdockDType dtype) {
    const int bits = dtype == OPDOCK_BOOL ? 1 : 8 * (int)OPDOCK_DTYPE_BYTES(dtype);
    const long double half = (long double)((uint64_t)1 << (bits - 1));
    return dtype_kind(dtype) == KIND_INT ? value >= -half && value < half
                                         : value >= 0 && value < 2 * half;
}

static bool set_real(void *array, OpdockDType dtype, int64_t i, long double value) {
    if (dtype_is_whole(dtype) && !in_whole_range(value, dtype)) {
        return false;
    }
#define SET(code, Type)                                                                            \
    case code:                                                                                     \
        ((Type *)array)[i] = (Type)value;                                                          \
        break;
    switch (dtype) {
        EACH_PLAIN_DTYPE(SET)
    default:
        ((uint16_t *)array)[i] = narrow((double)value, fraction_bits(dtype));
    }
    const long double stored = get_real(array, dtype, i);
    return stored == value || (!dtype_is_whole(dtype) && !isinf((double)stored));
}

bool element_set(void *array, OpdockDType dtype, int64_t i, Element value) {
    if (dtype_kind(dtype) != KIND_COMPLEX) {
        return value.imaginary == 0 && set_real(array, dtype, i, value.real);
    }
    return set_real(array, part_dtype(dtype), 2 * i, value.real) &&
           set_real(array, part_dtype(dtype), 2 * i + 1, value.imaginary);
}

Phrase element_text(Element value, OpdockDType dtype, int digits) {
    if (dtype_kind(dtype) == KIND_COMPLEX) {
        return phrase("%.*Lg%+.*gj", digits, value.real, digits, value.imaginary);
    }
    return dtype_is_whole(dtype) ? phrase("%.0Lf", value.real)
                                 : phrase("%.*Lg", digits, value.real);
}
