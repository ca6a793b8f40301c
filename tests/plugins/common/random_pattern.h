/* Seeded inputs for the tests of plugins/common. Their memory belongs to `res`. */
#ifndef OPDOCK_TESTS_RANDOM_PATTERN_H
#define OPDOCK_TESTS_RANDOM_PATTERN_H

#include "common/pattern/pattern.h"

typedef struct PatternShape {
    int64_t rows;
    int64_t columns;
    int64_t longest;  /* rows have 0 to this many entries, which may repeat */
    int64_t long_row; /* if not 0, every fifth row has exactly this many */
    bool slots;       /* a permutation */
    OpdockDType index_dtype;
} PatternShape;

Pattern random_pattern(OpResource *res, uint64_t seed, PatternShape shape);

/* `count` values between -1 and 1, at an address that is aligned to no more than one of them. */
MXTensor random_values(OpResource *res, uint64_t seed, OpdockDType dtype, int64_t count);

#endif
