/* Writes what scipy.sparse.load_npz reads, or for a dense tensor what numpy.savez would. */
#include "formats.h"

static OpdockStatus add_vector(struct archive *zip, const char *name, OpdockDType dtype,
                               int64_t count, void *data, OpdockError *error) {
    const MXTensor vector = {
        .ndim = 1, .shape = &count, .data = data, .count = count, .dtype = dtype};
    return pack_member(zip, name, npy_write, &vector, error);
}

static OpdockStatus write_coordinates(FILE *file, const MXTensor *matrix, bool rows) {
    npy_write_header(file, OPDOCK_INT64, 1, &matrix->count);
    for (Entry entry = {.position = -1}; next_entry(matrix, &entry);) {
        (void)fwrite_unlocked(rows ? &entry.row : &entry.column, sizeof(int64_t), 1, file);
    }
    return OPDOCK_OK;
}

static OpdockStatus write_rows(FILE *file, const MXTensor *matrix, OpdockError *error) {
    return write_coordinates(file, matrix, true);
}

static OpdockStatus write_columns(FILE *file, const MXTensor *matrix, OpdockError *error) {
    return write_coordinates(file, matrix, false);
}

OpdockStatus npz_write(struct archive *zip, const MXTensor *tensor, OpdockError *error) {
    if (tensor->stype == OPDOCK_DENSE) {
        return pack_member(zip, "arr_0.npy", npy_write, tensor, error);
    }
    if (tensor->ndim != 2) {
        return io_fail(error, OPDOCK_UNSUPPORTED,
                       "a sparse .npz holds only matrices, but the result is %s; use .npy",
                       opdock_shape_text(tensor).text);
    }
    /* SciPy has no row_sparse. Its coo costs nothing for the rows that are not stored. */
    const bool as_coo = tensor->stype == OPDOCK_ROW_SPARSE;
    const char *name = as_coo ? "coo" : opdock_storage_name(tensor->stype);
    const MXTensor format = {.data = (void *)name, .count = (int64_t)strlen(name)};
    bool is_array = true;
    const MXTensor flag = {.data = &is_array, .count = 1, .dtype = OPDOCK_BOOL};
    const MXSparse *pattern = tensor->sparse;
    if (as_coo) {
        OPDOCK_TRY(pack_member(zip, "row.npy", write_rows, tensor, error));
        OPDOCK_TRY(pack_member(zip, "col.npy", write_columns, tensor, error));
    } else {
        OPDOCK_TRY(add_vector(zip, "indices.npy", pattern->index_dtype, pattern->nnz,
                              pattern->indices, error));
        OPDOCK_TRY(add_vector(zip, "indptr.npy", pattern->index_dtype, count_lines(tensor) + 1,
                              pattern->indptr, error));
    }
    OPDOCK_TRY(pack_member(zip, "format.npy", npy_write_string, &format, error));
    OPDOCK_TRY(add_vector(zip, "shape.npy", OPDOCK_INT64, 2, tensor->shape, error));
    OPDOCK_TRY(add_vector(zip, "data.npy", tensor->dtype, tensor->count, tensor->data, error));
    return pack_member(zip, "_is_array.npy", npy_write, &flag, error);
}
