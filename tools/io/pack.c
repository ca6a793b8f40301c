#include "pack.h"

#include <archive_entry.h>
#include <time.h>

static OpdockStatus packer_failure(const Packer *packer, OpdockError *error) {
    const int cause = archive_errno(packer->archive);
    const char *message = cause > 0 ? strerror(cause) : archive_error_string(packer->archive);
    return io_fail(error, OPDOCK_FAILED, "cannot write: %s", message ? message : "out of memory");
}

OpdockStatus packer_open(Packer *packer, Packing packing, FILE *file, OpdockError *error) {
    struct archive *archive = archive_write_new();
    *packer = (Packer){archive, packing};
    if (!archive) {
        return io_no_memory(error);
    }
    static const int formats[] = {[PACKING_GZIP] = ARCHIVE_FORMAT_RAW,
                                  [PACKING_BZIP2] = ARCHIVE_FORMAT_RAW,
                                  [PACKING_TAR] = ARCHIVE_FORMAT_TAR_GNUTAR,
                                  [PACKING_ZIP] = ARCHIVE_FORMAT_ZIP};
    static const int filters[] = {[PACKING_GZIP] = ARCHIVE_FILTER_GZIP,
                                  [PACKING_BZIP2] = ARCHIVE_FILTER_BZIP2,
                                  [PACKING_TAR] = ARCHIVE_FILTER_GZIP,
                                  [PACKING_ZIP] = ARCHIVE_FILTER_NONE};
    if (archive_write_set_format(archive, formats[packing]) != ARCHIVE_OK ||
        archive_write_add_filter(archive, filters[packing]) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open_FILE(archive, file) != ARCHIVE_OK) {
        return packer_failure(packer, error);
    }
    return OPDOCK_OK;
}

static ssize_t count_bytes(void *total, const char *bytes, size_t size) {
    *(int64_t *)total += (int64_t)size;
    return (ssize_t)size;
}

static ssize_t pack_bytes(void *archive, const char *bytes, size_t size) {
    /* zlib counts in 32 bits. */
    const size_t most = (size_t)1 << 30;
    size_t done = 0;
    for (la_ssize_t step = 1; done < size && step > 0; done += step > 0 ? (size_t)step : 0) {
        step = archive_write_data(archive, bytes + done, size - done < most ? size - done : most);
    }
    return (ssize_t)done;
}

/* Runs a writer on a FILE whose bytes go to `sink`. */
static OpdockStatus write_to(const Packer *packer, cookie_write_function_t *sink, void *context,
                             TensorWriter write, const MXTensor *tensor, OpdockError *error) {
    FILE *file = fopencookie(context, "w", (cookie_io_functions_t){.write = sink});
    if (!file) {
        return io_no_memory(error);
    }
    const OpdockStatus status = write(file, tensor, error);
    const bool failed = ferror(file);
    return (fclose(file) != 0 || failed) && status == OPDOCK_OK ? packer_failure(packer, error)
                                                                : status;
}

OpdockStatus packer_add(Packer *packer, const char *name, TensorWriter write,
                        const MXTensor *tensor, OpdockError *error) {
    /* tar and zip state a member's size before its bytes, so it takes a dry run. */
    const bool sized = packer->packing == PACKING_TAR || packer->packing == PACKING_ZIP;
    int64_t size = 0;
    if (sized) {
        OPDOCK_TRY(write_to(packer, count_bytes, &size, write, tensor, error));
    }
    struct archive_entry *entry = archive_entry_new();
    if (!entry) {
        return io_no_memory(error);
    }
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_mtime(entry, time(NULL), 0);
    archive_entry_set_size(entry, size);
    const int result = archive_write_header(packer->archive, entry);
    archive_entry_free(entry);
    return result == ARCHIVE_OK
               ? write_to(packer, pack_bytes, packer->archive, write, tensor, error)
               : packer_failure(packer, error);
}

OpdockStatus packer_close(Packer *packer, OpdockStatus status, OpdockError *error) {
    /* Freeing an archive that has failed does not close it, and leaks its buffer. */
    if (packer->archive && archive_write_close(packer->archive) != ARCHIVE_OK &&
        status == OPDOCK_OK) {
        status = packer_failure(packer, error);
    }
    archive_write_free(packer->archive);
    return status;
}
