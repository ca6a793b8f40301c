/* These are the two 16-bit floating-point types, for C, C++ and CUDA. Each is a struct, so that
 * arithmetic on its bits does not compile. Widening is exact. Narrowing rounds to the nearest, and
 * a tie to even. A NaN stays a NaN. No function branches, so loops of them become vector code. */
#ifndef OPDOCK_HALF_H
#define OPDOCK_HALF_H

#include <stdint.h>
#include <string.h>

#include <opdock/detail/macros.h>

typedef struct OpdockFloat16 {
    uint16_t bits; /* a sign, 5 bits of exponent and 10 of fraction */
} OpdockFloat16;

typedef struct OpdockBFloat16 {
    uint16_t bits; /* the upper half of a float */
} OpdockBFloat16;

OPDOCK_ANYWHERE_ uint32_t opdock_bits_of_(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

OPDOCK_ANYWHERE_ float opdock_float_of_(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Scalars and vectors share the next formulas, in which `where` is all ones or zero in each lane.
 * `size` has the bits of a float or a float16 without its sign. */
#define OPDOCK_BLEND_(where, yes, no) (((where) & (yes)) | (~(where) & (no)))

/* Adding this rounds the bits above the low `count`. A carry moves into the exponent, as it should.
 */
#define OPDOCK_NUDGE_(bits, count) ((1U << ((count)-1)) - 1U + ((bits) >> (count)&1U))

#define OPDOCK_TO_BFLOAT16_(bits, nan)                                                             \
    ((((bits) + (~(nan)&OPDOCK_NUDGE_(bits, 16))) | ((nan)&0x400000U)) >> 16)

/* The exponents' biases differ by 112. A subnormal is its fraction times 2^-24, which `tiny` holds
 * as a float's bits. */
#define OPDOCK_FROM_FLOAT16_(size, tiny, above)                                                    \
    (OPDOCK_BLEND_(above(size, 0x3FF), ((size) << 13) + (112U << 23), tiny) |                      \
     (above(size, 0x7BFF) & 0x7F800000U) | (above(size, 0x7C00) & 0x400000U))

/* Floats from 0.5 to 1 are 2^-24 apart, as subnormals are. So the processor rounds one when it adds
 * 0.5, and `tiny` has the bits of that sum. From 65520 on, a value rounds to infinity. */
#define OPDOCK_TO_FLOAT16_(size, tiny, above)                                                      \
    OPDOCK_BLEND_(above(size, 0x477FEFFF),                                                         \
                  0x7C00U | (above(size, 0x7F800000) & (0x200U | ((size) >> 13 & 0x3FFU))),        \
                  OPDOCK_BLEND_(above(size, 0x387FFFFF),                                           \
                                ((size) - (112U << 23) + OPDOCK_NUDGE_(size, 13)) >> 13,           \
                                (tiny)-0x3F000000U))

#define OPDOCK_ABOVE_(size, limit) (0U - (uint32_t)((int32_t)(size) > (limit)))

OPDOCK_ANYWHERE_ float opdock_from_float16(OpdockFloat16 value) {
    const uint32_t size = value.bits & 0x7FFFU;
    const uint32_t tiny = opdock_bits_of_((float)(int32_t)size * (1.0F / (1 << 24)));
    return opdock_float_of_((value.bits & 0x8000U) << 16 |
                            OPDOCK_FROM_FLOAT16_(size, tiny, OPDOCK_ABOVE_));
}

OPDOCK_ANYWHERE_ OpdockFloat16 opdock_to_float16(float value) {
    const uint32_t bits = opdock_bits_of_(value);
    const uint32_t size = bits & 0x7FFFFFFFU;
    const uint32_t tiny = opdock_bits_of_(opdock_float_of_(size) + 0.5F);
    const OpdockFloat16 rounded = {
        (uint16_t)((bits >> 16 & 0x8000U) | OPDOCK_TO_FLOAT16_(size, tiny, OPDOCK_ABOVE_))};
    return rounded;
}

OPDOCK_ANYWHERE_ float opdock_from_bfloat16(OpdockBFloat16 value) {
    return opdock_float_of_((uint32_t)value.bits << 16);
}

OPDOCK_ANYWHERE_ OpdockBFloat16 opdock_to_bfloat16(float value) {
    const uint32_t bits = opdock_bits_of_(value);
    const uint32_t nan = OPDOCK_ABOVE_(bits & 0x7FFFFFFFU, 0x7F800000);
    const OpdockBFloat16 rounded = {(uint16_t)OPDOCK_TO_BFLOAT16_(bits, nan)};
    return rounded;
}

/* Returns the float beside `value` whose last bit is set, or `value` itself if it is a float. That
 * narrows to 16 bits as the double would, whereas the nearest float might be a false tie. */
OPDOCK_ANYWHERE_ float opdock_round_to_odd(double value) {
    const float nearest = (float)value;
    const uint32_t below = (double)nearest < value;
    const uint32_t above = (double)nearest > value;
    return opdock_float_of_((opdock_bits_of_(nearest) - (value < 0 ? below : above)) | below |
                            above);
}

#endif
