/* .npy, from a seed such as "<i2 (2,1) abcd". */
#include "npy_bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char npy[HEADER_BYTES + MAX_INPUT];
    return size > MAX_INPUT ? 0 : read_as_file("", npy, make_npy(data, size, npy));
}
