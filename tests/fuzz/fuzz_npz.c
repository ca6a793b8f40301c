/* .npz, from members that semicolons part: "format=|S3 () csr;shape=|i1 (2,) 22;...". A fuzzer
 * could not get them past a zip's checksums by itself. */
#include <archive.h>
#include <archive_entry.h>

#include "npy_bytes.h"

#define MAX_MEMBERS 12

static void add_member(struct archive *zip, const uint8_t *data, size_t size) {
    const uint8_t *equals = memchr(data, '=', size);
    if (!equals) {
        return;
    }
    char name[32];
    char npy[HEADER_BYTES + MAX_INPUT_BYTES];
    (void)snprintf(name, sizeof name, "%.*s.npy", (int)(equals - data), data);
    const size_t length = make_npy(equals + 1, size - (size_t)(equals + 1 - data), npy);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, (la_int64_t)length);
    archive_write_header(zip, entry);
    archive_write_data(zip, npy, length);
    archive_entry_free(entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char file[4 * MAX_INPUT_BYTES];
    size_t length = 0;
    if (size > MAX_INPUT_BYTES) {
        return 0;
    }
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_zip_set_compression_store(zip);
    archive_write_open_memory(zip, file, sizeof file, &length);
    for (size_t start = 0, count = 0; start < size && count < MAX_MEMBERS; count++) {
        const uint8_t *semicolon = memchr(data + start, ';', size - start);
        const size_t end = semicolon ? (size_t)(semicolon - data) : size;
        add_member(zip, data + start, end - start);
        start = end + 1;
    }
    archive_write_free(zip);
    return read_as_file("", file, length);
}
