/* Picks the format and packing of a new file from the ending of its name. */

#include "formats.h"
#include "output.h"

typedef struct Ending {
    const char *text;
    TensorWriter write; /* This is NULL for .npz, which has several members. */
    int format;         /* These are libarchive's codes. A plain file has no format. */
    int filter;
} Ending;

static const Ending endings[] = {
    {".npy", npy_write, 0, ARCHIVE_FILTER_NONE},
    {".npz", NULL, ARCHIVE_FORMAT_ZIP, ARCHIVE_FILTER_NONE},
    {".mtx", mtx_write, 0, ARCHIVE_FILTER_NONE},
    {".mtx.gz", mtx_write, ARCHIVE_FORMAT_RAW, ARCHIVE_FILTER_GZIP},
    {".mtx.bz2", mtx_write, ARCHIVE_FORMAT_RAW, ARCHIVE_FILTER_BZIP2},
    {".tar.gz", mtx_write, ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_GZIP},
};

static OpdockStatus find_ending(const char *path, const Ending **ending, OpdockError *error) {
    const size_t length = strlen(path);
    for (*ending = endings; *ending < endings + COUNT_OF(endings); ++*ending) {
        const size_t tail = strlen((*ending)->text);
        if (length >= tail && strcasecmp(path + length - tail, (*ending)->text) == 0) {
            return OPDOCK_OK;
        }
    }
    return io_fail(error, OPDOCK_INVALID,
                   "%s: the name must end in .npy, .npz, .mtx, .mtx.gz, .mtx.bz2 or .tar.gz, "
                   "which picks the format",
                   path);
}

OpdockStatus io_check_ending(const char *path, OpdockError *error) {
    const Ending *ending = NULL;
    return find_ending(path, &ending, error);
}

static OpdockStatus write_packed(FILE *file, const char *path, const Ending *ending,
                                 const MXTensor *tensor, OpdockError *error) {
    const char *name = basename(path);
    const int stem = (int)(strlen(name) - strlen(ending->text));
    char member[PATH_MAX];
    SET_TEXT(member, "%.*s/%.*s.mtx", stem, name, stem, name);
    struct archive *archive = archive_write_new();
    if (!archive) {
        return io_no_memory(error);
    }
    const bool is_open = archive_write_set_format(archive, ending->format) == ARCHIVE_OK &&
                         archive_write_add_filter(archive, ending->filter) == ARCHIVE_OK &&
                         archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
                         archive_write_open_FILE(archive, file) == ARCHIVE_OK;
    OpdockStatus status = !is_open ? pack_failure(archive, error)
                          : ending->write
                              ? pack_member(archive, member, ending->write, tensor, error)
                              : npz_write(archive, tensor, error);
    /* Freeing an archive that has failed does not close it, and leaks its buffer. */
    if (archive_write_close(archive) != ARCHIVE_OK && status == OPDOCK_OK) {
        status = pack_failure(archive, error);
    }
    archive_write_free(archive);
    return status;
}

static OpdockStatus write_tensor(const char *path, const MXTensor *tensor, OpdockError *error) {
    const Ending *ending = NULL;
    OPDOCK_TRY(find_ending(path, &ending, error));
    FILE *file = NULL;
    OPDOCK_TRY(io_locate(output_open(path, &file, error), path, error));
    const OpdockStatus status = ending->format ? write_packed(file, path, ending, tensor, error)
                                               : ending->write(file, tensor, error);
    return io_locate(output_close(file, status, error), path, error);
}

OpdockStatus io_write_files(const char *const *paths, OpdockTensor *const *tensors, int count,
                            OpdockError *error) {
    OpdockStatus status = OPDOCK_OK;
    for (int i = 0; i < count && status == OPDOCK_OK; i++) {
        status = write_tensor(paths[i], opdock_tensor_view(tensors[i]), error);
    }
    return outputs_finish(status, error);
}
