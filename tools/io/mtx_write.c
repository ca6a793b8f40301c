/* Writes Matrix Market, with enough digits to read every value back exactly. */
#include "formats.h"

static const char *field_name(OpdockDType dtype) {
    if (dtype_is_whole(dtype)) {
        return dtype == OPDOCK_UINT64 ? "unsigned-integer" : "integer";
    }
    return dtype_kind(dtype) == KIND_COMPLEX ? "complex" : "real";
}

static void write_value(FILE *file, const MXTensor *tensor, int64_t i) {
    const OpdockDType dtype = tensor->dtype;
    const Element value = element_get(tensor->data, dtype, i);
    const int digits = dtype == OPDOCK_FLOAT64 || dtype == OPDOCK_COMPLEX128 ? 17 : 9;
    if (dtype_is_whole(dtype)) {
        (void)fprintf(file, "%.0Lf\n", value.real);
    } else if (dtype_kind(dtype) == KIND_COMPLEX) {
        (void)fprintf(file, "%.*g %.*g\n", digits, (double)value.real, digits, value.imaginary);
    } else {
        (void)fprintf(file, "%.*g\n", digits, (double)value.real);
    }
}

OpdockStatus mtx_write(FILE *file, const MXTensor *tensor, OpdockError *error) {
    if (tensor->ndim > 2) {
        return io_fail(error, OPDOCK_UNSUPPORTED,
                       "Matrix Market holds only matrices, but the result is %s; use .npy",
                       opdock_shape_text(tensor).text);
    }
    const bool dense = tensor->stype == OPDOCK_DENSE;
    const int64_t rows = tensor->ndim > 0 ? tensor->shape[0] : 1;
    const int64_t columns = tensor->ndim > 1 ? tensor->shape[1] : 1;
    (void)fprintf(file, "%%%%MatrixMarket matrix %s %s general\n%" PRId64 " %" PRId64,
                  dense ? "array" : "coordinate", field_name(tensor->dtype), rows, columns);
    if (dense) {
        (void)fputc('\n', file);
        for (int64_t i = 0; i < tensor->count && !ferror(file); i++) {
            write_value(file, tensor, i % rows * columns + i / rows);
        }
        return OPDOCK_OK;
    }
    (void)fprintf(file, " %" PRId64 "\n", tensor->count);
    for (Entry entry = {.position = -1}; next_entry(tensor, &entry) && !ferror(file);) {
        (void)fprintf(file, "%" PRId64 " %" PRId64 " ", entry.row + 1, entry.column + 1);
        write_value(file, tensor, entry.position);
    }
    return OPDOCK_OK;
}
