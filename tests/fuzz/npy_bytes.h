/* Makes a .npy file of "DESCR SHAPE VALUES", so that a fuzzer need not find the rest. An F before
 * the descr asks for Fortran's order. The bytes of signed integers are written as digits. */
#ifndef OPDOCK_FUZZ_NPY_BYTES_H
#define OPDOCK_FUZZ_NPY_BYTES_H

#include "reading.h"

#define HEADER_BYTES 128

/* `size` is at most MAX_INPUT_BYTES, and `npy` has room for HEADER_BYTES more. Gives its length. */
static inline size_t make_npy(const uint8_t *data, size_t size, char *npy) {
    char text[MAX_INPUT_BYTES + 1] = "";
    char descr[8] = "";
    char shape[48] = "";
    int used = 0;
    memcpy(text, data, size);
    const bool fortran = *text == 'F';
    (void)sscanf(text + fortran, "%7s %47s%n", descr, shape, &used);
    const size_t skipped = (size_t)used + fortran + (text[used + fortran] == ' ');
    memset(npy, ' ', HEADER_BYTES);
    (void)sprintf(npy, "\x93NUMPY\x01%c%c%c{'descr':'%s','fortran_order':%s,'shape':%s}", 0,
                  HEADER_BYTES - 10, 0, descr, fortran ? "True" : "False", shape);
    for (size_t i = skipped; i < size; i++) {
        npy[HEADER_BYTES + i - skipped] = (char)(data[i] ^ (descr[1] == 'i' ? '0' : 0));
    }
    return HEADER_BYTES + size - skipped;
}

#endif
