/* What the targets for the file readers share. */
#ifndef OPDOCK_FUZZ_READING_H
#define OPDOCK_FUZZ_READING_H

#include <stdlib.h>
#include <string.h>

#include "io/io.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The host, which validates on its own, must find no fault with what a reader has accepted. */
static inline void make_tensor(Contents *contents, uint32_t flags) {
    OpdockHost *host = NULL;
    OpdockTensor *tensor = NULL;
    OpdockError error;
    if (opdock_host_create(NULL, &host, &error) ||
        contents_to_tensor(contents, host, flags, &tensor, &error) == OPDOCK_INVALID) {
        (void)fprintf(stderr, "%s\n", error.message);
        abort();
    }
    opdock_tensor_release(tensor);
    opdock_host_release(host);
}

/* Reads `prefix` and then `data` as one file. */
static inline int read_as_file(const char *prefix, const void *data, size_t size) {
    FILE *file = fmemopen(NULL, strlen(prefix) + size + 1, "w+");
    if (!file) {
        abort();
    }
    (void)fputs(prefix, file);
    (void)fwrite(data, 1, size, file);
    rewind(file);
    Contents contents;
    OpdockError error;
    if (io_read(file, "input", NULL, &contents, &error) == OPDOCK_OK) {
        const bool is_sparse = contents.stype != OPDOCK_DENSE;
        (void)contents_cast(&contents, size % 2 ? OPDOCK_FLOAT16 : OPDOCK_INT32, &error);
        /* Empty rows are within the limit long after they have become slow. */
        if (!is_sparse || contents.shape[contents.stype == OPDOCK_CSC] < 100000) {
            make_tensor(&contents, is_sparse && size % 3 == 0 ? OPDOCK_ENTRIES_GRAPH : 0);
        }
    }
    contents_free(&contents);
    (void)fclose(file);
    return 0;
}

#endif
