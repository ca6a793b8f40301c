/* The types of one build of a kernel (see variants.h). The build defines VARIANT_SUFFIX, REAL and
 * VECTOR_BYTES. These are the compiler's generic vectors, so any size compiles for any target. */
#ifndef OPDOCK_COMMON_VECTOR_H
#define OPDOCK_COMMON_VECTOR_H

#include "values.h"

#define VARIANT_PASTE(name, suffix) name##_##suffix
#define VARIANT_EXPAND(name, suffix) VARIANT_PASTE(name, suffix)
#define VARIANT(name) VARIANT_EXPAND(name, VARIANT_SUFFIX)

typedef REAL Real;
typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
/* What comparing two vectors gives: all ones in each lane where it holds. */
typedef __typeof__((Vector){0} < (Vector){0}) Mask;
typedef Real LooseVector
    __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Real)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(Real) };

/* Before a loop of a constant few steps, so that the arrays that it indexes become registers. */
#define UNROLLED _Pragma("GCC unroll 16")

SPECIALISED Vector load(const Real *from) {
    return *(const LooseVector *)from;
}

SPECIALISED void store(Real *to, Vector vector) {
    *(LooseVector *)to = vector;
}

#endif
