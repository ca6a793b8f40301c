/* .npy: from "DESCR SHAPE VALUES", or a header's dict and the values, or what follows the magic. */
#include "npy_bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char npy[HEADER_BYTES + MAX_INPUT_BYTES];
    if (size == 0 || size > MAX_INPUT_BYTES) {
        return 0;
    }
    if (*data < ' ') {
        return read_as_file("\x93NUMPY", data, size);
    }
    const uint8_t *brace = *data == '{' ? memchr(data, '}', size) : NULL;
    if (!brace) {
        return read_as_file("", npy, make_npy(data, size, npy));
    }
    const uint16_t fields[] = {1, (uint16_t)(brace + 1 - data)}; /* version and length */
    memcpy(mempcpy(npy, fields, sizeof fields), data, size);
    return read_as_file("\x93NUMPY", npy, sizeof fields + size);
}
