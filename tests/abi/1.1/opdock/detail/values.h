/* These serve opdock_value() and opdock_set_value() for the dtypes that are not float32 or
 * float64. They are cold, so that they stay out of the loops of those two. */
#ifndef OPDOCK_DETAIL_VALUES_H
#define OPDOCK_DETAIL_VALUES_H

#include <opdock/abi.h>
#include <opdock/half.h>

/* Each has its dtype, its type, its least value and its greatest. */
/* clang-format off */
#define OPDOCK_INTEGERS_(f)                                                                        \
    f(OPDOCK_INT8, int8_t, INT8_MIN, INT8_MAX)                                                     \
    f(OPDOCK_INT16, int16_t, INT16_MIN, INT16_MAX)                                                 \
    f(OPDOCK_INT32, int32_t, INT32_MIN, INT32_MAX)                                                 \
    f(OPDOCK_INT64, int64_t, INT64_MIN, INT64_MAX)                                                 \
    f(OPDOCK_UINT8, uint8_t, 0, UINT8_MAX)                                                         \
    f(OPDOCK_UINT16, uint16_t, 0, UINT16_MAX)                                                      \
    f(OPDOCK_UINT32, uint32_t, 0, UINT32_MAX)                                                      \
    f(OPDOCK_UINT64, uint64_t, 0, UINT64_MAX)
/* clang-format on */

#define OPDOCK_READ_(dtype, Type, least, most)                                                     \
    case dtype:                                                                                    \
        return (double)((const Type *)data)[i];

#define OPDOCK_WRITE_(dtype, Type, least, most)                                                    \
    case dtype:                                                                                    \
        ((Type *)data)[i] = (Type)(value >= (double)(most)    ? (most)                             \
                                   : value > (double)(least)  ? (Type)value                        \
                                   : value <= (double)(least) ? (least)                            \
                                                              : 0);                                \
        break;

static inline __attribute__((cold)) double opdock_other_value_(const void *data, OpdockDType dtype,
                                                               int64_t i) {
    switch (dtype) {
        OPDOCK_INTEGERS_(OPDOCK_READ_)
    case OPDOCK_BOOL:
        return ((const uint8_t *)data)[i] != 0;
    case OPDOCK_FLOAT16:
        return (double)opdock_from_float16(((const OpdockFloat16 *)data)[i]);
    case OPDOCK_BFLOAT16:
        return (double)opdock_from_bfloat16(((const OpdockBFloat16 *)data)[i]);
    default:
        return (double)opdock_float_of_(0x7FC00000U);
    }
}

static inline __attribute__((cold)) void opdock_set_other_value_(void *data, OpdockDType dtype,
                                                                 int64_t i, double value) {
    switch (dtype) {
        OPDOCK_INTEGERS_(OPDOCK_WRITE_)
    case OPDOCK_BOOL:
        ((uint8_t *)data)[i] = value != 0;
        break;
    case OPDOCK_FLOAT16:
        ((OpdockFloat16 *)data)[i] = opdock_to_float16(opdock_round_to_odd(value));
        break;
    case OPDOCK_BFLOAT16:
        ((OpdockBFloat16 *)data)[i] = opdock_to_bfloat16(opdock_round_to_odd(value));
        break;
    case OPDOCK_COMPLEX64:
        ((float *)data)[2 * i] = (float)value;
        ((float *)data)[2 * i + 1] = 0;
        break;
    case OPDOCK_COMPLEX128:
        ((double *)data)[2 * i] = value;
        ((double *)data)[2 * i + 1] = 0;
        break;
    default:
        break;
    }
}

#endif
