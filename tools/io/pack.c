/* Writes the members of gzip, bzip2, tar and zip files. */
#include <archive_entry.h>

#include "formats.h"

OpdockStatus pack_failure(struct archive *archive, OpdockError *error) {
    const int cause = archive_errno(archive);
    const char *message = cause > 0 ? strerror(cause) : archive_error_string(archive);
    return io_fail(error, OPDOCK_FAILED, "cannot write: %s", message ? message : "out of memory");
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
static OpdockStatus write_to(struct archive *archive, cookie_write_function_t *sink, void *context,
                             TensorWriter write, const MXTensor *tensor, OpdockError *error) {
    FILE *file = fopencookie(context, "w", (cookie_io_functions_t){.write = sink});
    if (!file) {
        return io_no_memory(error);
    }
    const OpdockStatus status = write(file, tensor, error);
    const bool failed = ferror(file);
    return (fclose(file) != 0 || failed) && status == OPDOCK_OK ? pack_failure(archive, error)
                                                                : status;
}

OpdockStatus pack_member(struct archive *archive, const char *name, TensorWriter write,
                         const MXTensor *tensor, OpdockError *error) {
    /* tar and zip state a member's size before its bytes, so it takes a dry run. */
    int64_t size = 0;
    if (archive_format(archive) != ARCHIVE_FORMAT_RAW) {
        OPDOCK_TRY(write_to(archive, count_bytes, &size, write, tensor, error));
    }
    struct archive_entry *entry = archive_entry_new();
    if (!entry) {
        return io_no_memory(error);
    }
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_mtime(entry, time(NULL), 0);
    archive_entry_set_size(entry, size);
    const int result = archive_write_header(archive, entry);
    archive_entry_free(entry);
    return result == ARCHIVE_OK ? write_to(archive, pack_bytes, archive, write, tensor, error)
                                : pack_failure(archive, error);
}
