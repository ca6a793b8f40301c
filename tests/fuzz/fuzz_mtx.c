/* Matrix Market, after a banner that the first byte picks. */
#include "reading.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const kinds[] = {"matrix coordinate", "matrix array", "vector coordinate",
                                        "vector array"};
    static const char *const fields[] = {"real", "integer", "complex", "pattern",
                                         "unsigned-integer"};
    static const char *const symmetries[] = {"general", "symmetric", "skew-symmetric", "hermitian"};
    if (size == 0) {
        return 0;
    }
    char banner[128];
    (void)sprintf(banner, "%%%%MatrixMarket %s %s %s\n", kinds[*data % 4], fields[*data / 16 % 5],
                  symmetries[*data / 4 % 4]);
    return read_as_file(banner, data + 1, size - 1);
}
