/* These are the types of one build of a kernel (see variants.h). The build defines VARIANT_SUFFIX,
 * REAL and VECTOR_BYTES. These are the compiler's generic vectors, so any size compiles for any
 * target. */
#pragma once

#include "values.h"

#define VARIANT_PASTE(name, suffix) name##_##suffix
#define VARIANT_EXPAND(name, suffix) VARIANT_PASTE(name, suffix)
#define VARIANT(name) VARIANT_EXPAND(name, VARIANT_SUFFIX)

typedef REAL Real;
typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
/* Comparing two vectors gives a Mask, with all ones in each lane where it holds. */
typedef __typeof__((Vector){0} < (Vector){0}) Mask;
typedef Real LooseVector
    __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Real)), may_alias));
typedef Real Short __attribute__((vector_size(16))); /* the baseline's vector */
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / sizeof(Real), SHORT_LANES = 16 / sizeof(Real) };

/* This unrolls a short loop of constant length, so that the arrays it indexes become registers. */
#define UNROLLED _Pragma("GCC unroll 16")

SPECIALISED Vector load(const Real *from) {
    return *(const LooseVector *)from;
}

SPECIALISED Short load_short(const Real *from) {
    Short vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

SPECIALISED void store(Real *to, Vector vector) {
    *(LooseVector *)to = vector;
}

/* This is a store that bypasses the caches, to an address that is aligned to the vector. The thread
 * must call finish_streaming() before another reads what it wrote. */
SPECIALISED void stream(Real *to, Vector vector) {
#if VECTOR_BYTES == 64 && defined(__AVX512F__) && !defined(__clang__)
    __builtin_ia32_movntps512((float *)to, (Floats)vector);
#elif VECTOR_BYTES == 32 && defined(__AVX__) && !defined(__clang__)
    __builtin_ia32_movntps256((float *)to, (Floats)vector);
#elif VECTOR_BYTES == 16 && defined(__SSE__) && !defined(__clang__)
    __builtin_ia32_movntps((float *)to, (Floats)vector);
#elif defined(__clang__)
    __builtin_nontemporal_store(vector, (Vector *)to);
#else
    *(Vector *)to = vector;
#endif
}

SPECIALISED void finish_streaming(void) {
#ifdef __SSE__
    __builtin_ia32_sfence();
#endif
}

/* Returns all ones in the first `count` lanes, for a count from 0 to LANES. */
SPECIALISED Mask first_lanes(int64_t count) {
    static const union {
        int64_t words[16];
        Real lanes[128 / sizeof(Real)];
    } edge = {{-1, -1, -1, -1, -1, -1, -1, -1}};
    return (Mask)load(edge.lanes + 64 / sizeof(Real) - count);
}

/* Clears all but the first `count` lanes, whatever they hold. */
SPECIALISED Short keep_first(Short vector, int64_t count) {
    const Mask wide = first_lanes(count);
    __typeof__(vector < (Short){0}) mask;
    memcpy(&mask, &wide, sizeof mask);
    return (Short)((__typeof__(mask))vector & mask);
}

/* Writes two vectors that hold a[0], b[0], a[1], b[1] and so on. */
SPECIALISED void interleave(Short *to, Short a, Short b) {
    typedef float Words __attribute__((vector_size(16)));
    enum { SECOND = SHORT_LANES == 4 ? 4 : 1, THIRD = 5 - SECOND };
#ifdef __clang__
#define PICK_WORDS(...) (Short) __builtin_shufflevector((Words)a, (Words)b, __VA_ARGS__)
#else
    typedef int32_t Places __attribute__((vector_size(16)));
#define PICK_WORDS(...) (Short) __builtin_shuffle((Words)a, (Words)b, (Places){__VA_ARGS__})
#endif
    to[0] = PICK_WORDS(0, SECOND, THIRD, 5);
    to[1] = PICK_WORDS(2, SECOND + 2, THIRD + 2, 7);
#undef PICK_WORDS
}

/* Adds up a vector's parts of 16 bytes. */
SPECIALISED Short fold(Vector vector) {
    const union {
        Vector whole;
        Short parts[VECTOR_BYTES / 16];
    } split = {vector};
    Short total = split.parts[0];
    UNROLLED for (int part = 1; part < VECTOR_BYTES / 16; part++) {
        total += split.parts[part];
    }
    return total;
}

SPECIALISED Real add_lanes(Short vector) {
    if (SHORT_LANES == 4) {
        typedef int64_t Halves __attribute__((vector_size(16)));
        vector += (Short)(Halves){((Halves)vector)[1], ((Halves)vector)[1]};
    }
    return vector[0] + vector[1];
}
