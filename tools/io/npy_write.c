/* Writes NumPy's .npy, whose layout npy_read.c describes. */

#include "formats.h"

#define HEADER_ALIGNMENT 64
#define MAX_VALUES (((int64_t)1 << 59) - 1) /* The reader takes no more. */

static void write_header(FILE *file, char letter, int64_t size, int32_t ndim,
                         const int64_t *shape) {
    char text[128 + OPDOCK_MAX_RANK * 22];
    SET_TEXT(text, "{'descr': '<%c%" PRId64 "', 'fortran_order': False, 'shape': (", letter, size);
    for (int32_t d = 0; d < ndim; d++) {
        ADD_TEXT(text, "%" PRId64 ", ", shape[d]);
    }
    ADD_TEXT(text, "), }");
    const int before = sizeof NPY_MAGIC - 1 + 2 + sizeof(uint16_t);
    const int length =
        ((before + (int)strlen(text)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - before;
    (void)fprintf(file, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xFF, length >> 8, length - 1,
                  text);
}

/* NumPy has no bfloat16, and float32 holds it exactly. */
static OpdockDType written_dtype(const MXTensor *tensor) {
    return tensor->dtype == OPDOCK_BFLOAT16 ? OPDOCK_FLOAT32 : tensor->dtype;
}

static void write_values(FILE *file, const MXTensor *tensor, int64_t first, int64_t count) {
    const int64_t size = OPDOCK_DTYPE_BYTES(tensor->dtype);
    if (tensor->dtype == OPDOCK_BFLOAT16) {
        for (int64_t i = first; i < first + count; i++) {
            const float value = (float)element_get(tensor->data, tensor->dtype, i).real;
            (void)fwrite_unlocked(&value, sizeof value, 1, file);
        }
    } else if (count > 0) {
        (void)fwrite_unlocked((const char *)tensor->data + first * size, (size_t)size,
                              (size_t)count, file);
    }
}

/* ---- A sparse tensor as a dense array ------------------------------------------------------ */

/* A long run of zeros becomes a hole, which takes no time and, on most file systems, no room. */
static OpdockStatus write_zeros(FILE *file, const MXTensor *tensor, int64_t count,
                                OpdockError *error) {
    static const char zeros[16 << 10];
    int64_t bytes = count * OPDOCK_DTYPE_BYTES(written_dtype(tensor));
    if (bytes > (int64_t)sizeof zeros) {
        if (fseeko(file, bytes - 1, SEEK_CUR) != 0) {
            errno = errno == EINVAL ? EFBIG : errno;
            return io_cannot(error, "write");
        }
        bytes = 1;
    }
    (void)fwrite_unlocked(zeros, 1, (size_t)bytes, file);
    return OPDOCK_OK;
}

/* A stored value has a place in the dense array, and a position among the tensor's values. */
typedef struct Placed {
    int64_t place;
    int64_t position;
} Placed;

static int by_place(const void *a, const void *b) {
    const int64_t distance = ((const Placed *)a)->place - ((const Placed *)b)->place;
    return (distance > 0) - (distance < 0);
}

/* Lists the values of a csc matrix row by row, or returns NULL for lack of memory. */
static Placed *sort_by_place(const MXTensor *matrix) {
    Placed *values = calloc((size_t)matrix->count + 1, sizeof *values);
    if (!values) {
        return NULL;
    }
    for (Entry entry = {.position = -1}; next_entry(matrix, &entry);) {
        values[entry.position] = (Placed){entry_place(matrix, entry), entry.position};
    }
    qsort(values, (size_t)matrix->count, sizeof *values, by_place);
    return values;
}

static OpdockStatus write_sparse(FILE *file, const MXTensor *tensor, OpdockError *error) {
    const int64_t total = shape_elements(tensor->ndim, tensor->shape);
    if (total > MAX_VALUES) {
        return io_fail(error, OPDOCK_UNSUPPORTED,
                       "as a dense array, a result of %s has 2^59 values or more; use .npz or .mtx",
                       opdock_shape_text(tensor).text);
    }
    Placed *sorted = NULL;
    if (tensor->stype == OPDOCK_CSC && !(sorted = sort_by_place(tensor))) {
        return io_no_memory(error);
    }
    OpdockStatus status = OPDOCK_OK;
    int64_t written = 0;
    for (Entry entry = {.position = -1}; status == OPDOCK_OK && next_entry(tensor, &entry);) {
        const Placed value =
            sorted ? sorted[entry.position] : (Placed){entry_place(tensor, entry), entry.position};
        status = write_zeros(file, tensor, value.place - written, error);
        write_values(file, tensor, value.position, 1);
        written = value.place + 1;
    }
    free(sorted);
    return status == OPDOCK_OK ? write_zeros(file, tensor, total - written, error) : status;
}

/* ---- The writers --------------------------------------------------------------------------- */

void npy_write_header(FILE *file, OpdockDType dtype, int32_t ndim, const int64_t *shape) {
    write_header(file, NPY_KIND_LETTERS[dtype_kind(dtype)], OPDOCK_DTYPE_BYTES(dtype), ndim, shape);
}

OpdockStatus npy_write(FILE *file, const MXTensor *tensor, OpdockError *error) {
    npy_write_header(file, written_dtype(tensor), tensor->ndim, tensor->shape);
    if (tensor->stype != OPDOCK_DENSE) {
        return write_sparse(file, tensor, error);
    }
    write_values(file, tensor, 0, tensor->count);
    return OPDOCK_OK;
}

OpdockStatus npy_write_string(FILE *file, const MXTensor *characters, OpdockError *error) {
    write_header(file, 'S', characters->count, 0, NULL);
    (void)fwrite(characters->data, 1, (size_t)characters->count, file);
    return OPDOCK_OK;
}
