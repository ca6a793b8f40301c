#include "values.h"

/* Both machines that we run on are little-endian, which the byte arithmetic here relies on. */

void values_add(OpdockDType dtype, void *sums, const void *terms, int64_t count) {
    const int64_t parts = dtype_is_complex(dtype) ? 2 : 1;
    const int64_t width = OPDOCK_DTYPE_BYTES(dtype) / parts;
    for (int64_t i = 0; i < count * parts; i++) {
        if (dtype_is_floating(dtype) && width == sizeof(float)) {
            ((float *)sums)[i] += ((const float *)terms)[i];
        } else if (dtype_is_floating(dtype)) {
            ((double *)sums)[i] += ((const double *)terms)[i];
        } else {
            uint64_t sum = 0;
            uint64_t term = 0;
            memcpy(&sum, (char *)sums + i * width, width);
            memcpy(&term, (const char *)terms + i * width, width);
            sum = dtype == OPDOCK_BOOL ? sum || term : sum + term;
            memcpy((char *)sums + i * width, &sum, width);
        }
    }
}

bool values_are_zero(OpdockDType dtype, const void *values, int64_t count) {
    const int64_t width = OPDOCK_DTYPE_BYTES(dtype) / (dtype_is_complex(dtype) ? 2 : 1);
    const unsigned char *bytes = values;
    for (int64_t i = 0; i < count * OPDOCK_DTYPE_BYTES(dtype); i++) {
        const bool has_sign = dtype_is_floating(dtype) && i % width == width - 1;
        if (bytes[i] & (has_sign ? 0x7F : 0xFF)) {
            return false;
        }
    }
    return true;
}
