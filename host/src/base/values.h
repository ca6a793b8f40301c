/* These functions copy, sum and test values of any dtype. */
#pragma once

#include <string.h>

#include "names.h"

/* This is mempcpy(), but it makes no call for the usual sizes of one value. */
static inline void *values_copy(void *to, const void *from, size_t bytes) {
    return bytes == 4   ? mempcpy(to, from, 4)
           : bytes == 8 ? mempcpy(to, from, 8)
                        : mempcpy(to, from, bytes);
}

/* A Sum accumulates up to SUM_BYTES of values. Floating-point ones add as doubles, and are rounded
 * to their own type once. Integers wrap around, and bools add as "or". */
enum { SUM_BYTES = 128 };
typedef struct Sum {
    OpdockDType dtype;
    int64_t width; /* the bytes in one number; a complex value has two numbers */
    int64_t count; /* of numbers */
    union {
        double reals[SUM_BYTES];
        uint64_t integers[SUM_BYTES];
    };
} Sum;

void sum_start(Sum *sum, OpdockDType dtype, const void *first, int64_t bytes);
void sum_add(Sum *sum, const void *terms);
void sum_store(const Sum *sum, void *values);

/* Counts -0.0 as zero, and NaN as not zero. */
bool values_are_zero(OpdockDType dtype, const void *values, int64_t count);
