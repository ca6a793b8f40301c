/* The little that the host does to values, for any dtype. */
#ifndef OPDOCK_HOST_VALUES_H
#define OPDOCK_HOST_VALUES_H

#include <string.h>

#include "names.h"

/* mempcpy(), with no call for the usual sizes of one value. */
static inline void *values_copy(void *to, const void *from, size_t bytes) {
    return bytes == 4   ? mempcpy(to, from, 4)
           : bytes == 8 ? mempcpy(to, from, 8)
                        : mempcpy(to, from, bytes);
}

static inline bool values_can_add(OpdockDType dtype) {
    return dtype != OPDOCK_FLOAT16 && dtype != OPDOCK_BFLOAT16;
}

/* Integers wrap around, and bools add as "or". */
void values_add(OpdockDType dtype, void *sums, const void *terms, int64_t count);

/* -0.0 is zero, and NaN is not. */
bool values_are_zero(OpdockDType dtype, const void *values, int64_t count);

#endif
