/* An element is a single value of any dtype. */
#pragma once

#include "io.h"

/* These are DLPack's type codes. */
typedef enum Kind {
    KIND_INT = 0,
    KIND_UINT = 1,
    KIND_FLOAT = 2,
    KIND_BFLOAT = 4,
    KIND_COMPLEX = 5,
    KIND_BOOL = 6,
} Kind;

static inline Kind dtype_kind(OpdockDType dtype) {
    return (Kind)(dtype & 0xFFU);
}

static inline bool dtype_is_whole(OpdockDType dtype) {
    const Kind kind = dtype_kind(dtype);
    return kind == KIND_INT || kind == KIND_UINT || kind == KIND_BOOL;
}

/* On x86-64 and aarch64 a long double holds any 64-bit integer or double exactly. */
typedef struct Element {
    long double real;
    double imaginary;
} Element;

Element element_get(const void *array, OpdockDType dtype, int64_t i);

/* Returns false if the dtype has no room for the value, as contents_cast() defines that. */
bool element_set(void *array, OpdockDType dtype, int64_t i, Element value);

/* Returns text for people, such as "3", "0.25" or "1+2j". Floats get up to `digits` digits. */
Phrase element_text(Element value, OpdockDType dtype, int digits);
