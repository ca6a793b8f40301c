/* Any file, and so the archives: seed it with a small one of each kind. */
#include "reading.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return read_as_file("", data, size);
}
