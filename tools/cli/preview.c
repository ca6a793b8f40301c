#include "preview.h"

#include "samples/values.h"

#define CORNER 6 /* A preview shows so many rows and columns. */
#define FIRST_ENTRIES 10
#define DIGITS 6

void print_outline(FILE *file, const char *name, const MXTensor *tensor) {
    print_text(file, name);
    (void)fprintf(file, ": %s %s %s", opdock_storage_name(tensor->stype),
                  opdock_dtype_name(tensor->dtype),
                  tensor->ndim ? opdock_shape_text(tensor).text : "scalar");
    if (tensor->sparse) {
        const bool one = tensor->sparse->nnz == 1;
        const bool rows = tensor->stype == OPDOCK_ROW_SPARSE;
        (void)fprintf(file, ", %" PRId64 " %s", tensor->sparse->nnz,
                      rows ? (one ? "row" : "rows") : (one ? "entry" : "entries"));
    }
    (void)fputc('\n', file);
}

static Phrase short_text(const MXTensor *tensor, int64_t i) {
    return element_text(element_get(tensor->data, tensor->dtype, i), tensor->dtype, DIGITS);
}

static void print_statistics(const MXTensor *tensor) {
    Element least = {INFINITY, 0};
    Element most = {-INFINITY, 0};
    long double sum = 0;
    int64_t num_nans = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        const Element value = element_get(tensor->data, tensor->dtype, i);
        if (isnan(value.real)) {
            num_nans++;
            continue;
        }
        least = value.real < least.real ? value : least;
        most = value.real > most.real ? value : most;
        sum += value.real;
    }
    printf(" ");
    if (num_nans < tensor->count) {
        printf(" min %s, max %s, mean %.*Lg%s", element_text(least, tensor->dtype, DIGITS).text,
               element_text(most, tensor->dtype, DIGITS).text, DIGITS,
               sum / (long double)(tensor->count - num_nans), num_nans ? ", apart from" : "");
    }
    if (num_nans) {
        printf(" %" PRId64 " NaN", num_nans);
    }
    printf("\n");
}

/* This shows the corner of a tensor's first matrix, or of a row_sparse tensor's stored rows. */
static void print_corner(const MXTensor *tensor) {
    const MXSparse *stored = tensor->sparse;
    int64_t columns = tensor->ndim > 0 ? tensor->shape[tensor->ndim - 1] : 1;
    int64_t rows = tensor->ndim > 1 ? tensor->shape[tensor->ndim - 2] : 1;
    if (stored) {
        rows = stored->nnz;
        columns = tensor->count / rows;
    }
    const int64_t shown_rows = rows < CORNER ? rows : CORNER;
    const int64_t shown_columns = columns < CORNER ? columns : CORNER;
    int widths[CORNER] = {0};
    for (int64_t row = 0; row < shown_rows; row++) {
        for (int64_t column = 0; column < shown_columns; column++) {
            const int width = (int)strlen(short_text(tensor, row * columns + column).text);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (int64_t row = 0; row < shown_rows; row++) {
        if (stored) {
            printf("  row %-6" PRId64, opdock_index(stored->indices, stored->index_dtype, row));
        }
        for (int64_t column = 0; column < shown_columns; column++) {
            printf("  %*s", widths[column], short_text(tensor, row * columns + column).text);
        }
        printf("%s\n", shown_columns < columns ? "  ..." : "");
    }
    printf("%s", shown_rows * columns < tensor->count ? "  ...\n" : "");
}

static void print_first_entries(const MXTensor *tensor) {
    for (Entry entry = {.position = -1};
         next_entry(tensor, &entry) && entry.position < FIRST_ENTRIES;) {
        printf("  (%" PRId64 ", %" PRId64 ")  %s\n", entry.row, entry.column,
               short_text(tensor, entry.position).text);
    }
    printf("%s", tensor->count > FIRST_ENTRIES ? "  ...\n" : "");
}

void print_preview(const char *name, const MXTensor *tensor) {
    print_outline(stdout, name, tensor);
    if (tensor->count == 0) {
        return;
    }
    if (tensor->count > 1 && dtype_kind(tensor->dtype) != KIND_COMPLEX) {
        print_statistics(tensor);
    }
    const bool compressed = tensor->stype == OPDOCK_CSR || tensor->stype == OPDOCK_CSC;
    (compressed ? print_first_entries : print_corner)(tensor);
}
