/* Picks the format and packing of a new file from the ending of its name. */
#include <limits.h>
#include <strings.h>

#include "output.h"
#include "pack.h"

typedef struct Ending {
    const char *text;
    TensorWriter write; /* This is NULL for .npz, which has several members. */
    bool is_packed;
    Packing packing;
} Ending;

static const Ending endings[] = {
    {.text = ".npy", .write = npy_write},
    {.text = ".npz", .is_packed = true, .packing = PACKING_ZIP},
    {.text = ".mtx", .write = mtx_write},
    {.text = ".mtx.gz", .write = mtx_write, .is_packed = true, .packing = PACKING_GZIP},
    {.text = ".mtx.bz2", .write = mtx_write, .is_packed = true, .packing = PACKING_BZIP2},
    {.text = ".tar.gz", .write = mtx_write, .is_packed = true, .packing = PACKING_TAR},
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
    (void)snprintf(member, sizeof member, "%.*s/%.*s.mtx", stem, name, stem, name);
    Packer packer;
    OpdockStatus status = packer_open(&packer, ending->packing, file, error);
    if (status == OPDOCK_OK) {
        status = ending->write ? packer_add(&packer, member, ending->write, tensor, error)
                               : npz_write(&packer, tensor, error);
    }
    return packer_close(&packer, status, error);
}

static OpdockStatus write_tensor(const char *path, const MXTensor *tensor, OpdockError *error) {
    const Ending *ending = NULL;
    OPDOCK_TRY(find_ending(path, &ending, error));
    FILE *file = NULL;
    OPDOCK_TRY(io_locate(output_open(path, &file, error), path, error));
    const OpdockStatus status = ending->is_packed ? write_packed(file, path, ending, tensor, error)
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
