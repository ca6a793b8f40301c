/* Stands in for libFuzzer. Each line of a .seeds file is one input, and so is any other file. */
#include "target.h"

int main(int count, char **paths) {
    int inputs = 0;
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        static uint8_t bytes[1 << 20];
        EXPECT(file);
        const uint8_t *end = bytes + fread(bytes, 1, sizeof bytes, file);
        EXPECT(feof(file) && fclose(file) == 0);
        const bool has_lines = MATCHES(paths[i], ".*[.]seeds");
        for (const uint8_t *start = bytes, *stop = NULL; start < end; start = stop + 1, inputs++) {
            stop = (has_lines ? memchr(start, '\n', end - start) : NULL) ?: end;
            (void)LLVMFuzzerTestOneInput(start, stop - start);
        }
    }
    return inputs == 0;
}
