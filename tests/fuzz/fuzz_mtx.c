/* Matrix Market, after a banner that the first byte picks, or with its own if that is a %. A
 * semicolon stands for a newline. */
#include "reading.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const kinds[] = {"matrix coordinate", "matrix array", "vector coordinate",
                                        "vector array"};
    static const char *const fields[] = {"real", "integer", "complex", "pattern",
                                         "unsigned-integer"};
    static const char *const symmetries[] = {"general", "symmetric", "skew-symmetric", "hermitian"};
    char text[MAX_INPUT_BYTES];
    if (size == 0 || size > MAX_INPUT_BYTES) {
        return 0;
    }
    for (size_t i = 0; i < size; i++) {
        text[i] = (char)(data[i] == ';' ? '\n' : data[i]);
    }
    if (*text == '%') {
        return read_as_file("", text, size);
    }
    char banner[128];
    (void)sprintf(banner, "%%%%MatrixMarket %s %s %s\n", kinds[*data % 4], fields[*data / 16 % 5],
                  symmetries[*data / 4 % 4]);
    return read_as_file(banner, text + 1, size - 1);
}
