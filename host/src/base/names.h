/* The dtypes and storage types that this host knows, and sets of them as bit masks. */
#pragma once

#include <stdbool.h>

#include <opdock/host.h>

/* What "*" stands for. These stay as they are when a later ABI adds names. */
#define DTYPES_OF_ABI_1_0 0x7FFFU
#define STORAGES_OF_ABI_1_0 0xFU

/* 0 for a dtype that is not known. */
uint32_t dtype_bit(OpdockDType dtype);

/* The most usual member of a set that is not empty. */
OpdockDType dtype_from_set(uint32_t set);

static inline bool dtype_is_complex(OpdockDType dtype) {
    return dtype == OPDOCK_COMPLEX64 || dtype == OPDOCK_COMPLEX128;
}

static inline bool dtype_is_floating(OpdockDType dtype) {
    return dtype == OPDOCK_FLOAT16 || dtype == OPDOCK_FLOAT32 || dtype == OPDOCK_FLOAT64 ||
           dtype == OPDOCK_BFLOAT16 || dtype_is_complex(dtype);
}
