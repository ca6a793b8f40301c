/* From a caller's entries, in any order and with any repeats, to a sparse tensor. */
#include "construct.h"
#include "convert.h"
#include "cuda_transfer.h"
#include "host.h"
#include "validate.h"
#include "values.h"

/* The entries as compressed storage sees them, checked against the shape. */
typedef struct Source {
    MXTensor view;
    MXSparse sparse;         /* indptr is NULL for coordinates too */
    const void *entry_lines; /* for coordinates, each entry's line */
    uint32_t flags;
    OpdockDType copy_dtype;
} Source;

typedef struct Entry {
    int64_t index;
    int64_t position; /* in the caller's list */
} Entry;

/* The entries of line i, sorted, are entries[starts[i]] up to entries[starts[i + 1]]. */
typedef struct Sorted {
    int64_t lines;
    int64_t *starts;
    Entry *entries;
    int64_t distinct;
    bool in_given_order;
} Sorted;

/* ---- Checking ------------------------------------------------------------------------------ */

static OpdockStatus check_arrays(const OpdockEntries *given, OpdockError *error) {
    if (given->index_dtype != OPDOCK_INT32 && given->index_dtype != OPDOCK_INT64) {
        return FAIL(error, OPDOCK_INVALID, "indices must be int32 or int64, not %s",
                    opdock_dtype_name(given->index_dtype) ?: "of an unknown dtype");
    }
    if (given->count < 0) {
        return FAIL(error, OPDOCK_INVALID, "the count of entries is %" PRId64, given->count);
    }
    const bool by_rows = given->stype == OPDOCK_ROW_SPARSE;
    const bool compressed = by_rows || given->indptr;
    const bool missing = compressed ? !given->indices : !given->rows || !given->columns;
    const bool extra = compressed ? given->rows || given->columns : given->indices != NULL;
    if ((missing && given->count) || extra || (by_rows && given->indptr)) {
        return FAIL(error, OPDOCK_INVALID, "a %s tensor needs %s",
                    opdock_storage_name(given->stype),
                    by_rows ? "indices alone" : "either indptr and indices, or rows and columns");
    }
    const uintptr_t addresses = (uintptr_t)given->indptr | (uintptr_t)given->indices |
                                (uintptr_t)given->rows | (uintptr_t)given->columns;
    if (addresses % OPDOCK_DTYPE_BYTES(given->index_dtype)) {
        return FAIL(error, OPDOCK_INVALID, "an index array is not aligned to its elements");
    }
    return OPDOCK_OK;
}

static OpdockStatus check_form(const OpdockEntries *given, const MXTensor *view,
                               const OpdockTensor *values, OpdockError *error) {
    OPDOCK_TRY(check_known_flags(
        "entries", given->flags,
        OPDOCK_ENTRIES_BORROW | OPDOCK_ENTRIES_GRAPH | OPDOCK_ENTRIES_INDEX64, error));
    OPDOCK_TRY(check_known_flags("reserved", given->reserved, 0, error));
    OPDOCK_TRY(check_description(view, false, error));
    const bool graph = given->flags & OPDOCK_ENTRIES_GRAPH;
    if (view->stype == OPDOCK_DENSE || (graph && view->stype == OPDOCK_ROW_SPARSE)) {
        return FAIL(error, OPDOCK_INVALID, "a %s cannot be %s", graph ? "graph" : "sparse tensor",
                    opdock_storage_name(view->stype));
    }
    if (graph == (values != NULL)) {
        return FAIL(error, OPDOCK_INVALID, "%s",
                    graph ? "a graph takes no values" : "a sparse tensor needs values");
    }
    OPDOCK_TRY(check_arrays(given, error));
    return values ? check_values(view, given->count, values, error) : OPDOCK_OK;
}

static OpdockStatus read_source(const OpdockEntries *given, Source *source, OpdockError *error) {
    const MXTensor *view = &source->view;
    source->flags = given->flags;
    source->copy_dtype = given->flags & OPDOCK_ENTRIES_INDEX64 || !fits_index32(view, given->count)
                             ? OPDOCK_INT64
                             : OPDOCK_INT32;
    source->sparse = (MXSparse){.struct_size = sizeof(MXSparse),
                                .index_dtype = given->index_dtype,
                                .nnz = given->count,
                                .indptr = (void *)given->indptr,
                                .indices = (void *)given->indices ?: memory_nothing(OPDOCK_CPU)};
    if (view->stype == OPDOCK_ROW_SPARSE || given->indptr) {
        return validate_bounds(view, &source->sparse, error);
    }
    const bool by_rows = view->stype == OPDOCK_CSR;
    source->entry_lines = (by_rows ? given->rows : given->columns) ?: memory_nothing(OPDOCK_CPU);
    source->sparse.indices = (void *)(by_rows ? given->columns : given->rows);
    OPDOCK_TRY(validate_range("rows", given->rows, given->index_dtype, given->count, view->shape[0],
                              "rows", error));
    return validate_range("columns", given->columns, given->index_dtype, given->count,
                          view->shape[1], "columns", error);
}

/* ---- Entries that are in order ------------------------------------------------------------- */

static Pattern *adopt(Memory *memory, const Source *source) {
    const OpdockDType given_dtype = source->sparse.index_dtype;
    Pattern *borrowed = pattern_new(memory, given_dtype, lines_of(&source->view));
    if (!borrowed) {
        return NULL;
    }
    borrowed->view = source->sparse;
    borrowed->is_graph = source->flags & OPDOCK_ENTRIES_GRAPH;
    if (source->flags & OPDOCK_ENTRIES_BORROW &&
        (given_dtype == OPDOCK_INT64 || source->copy_dtype == OPDOCK_INT32)) {
        return borrowed;
    }
    Pattern *copy = pattern_copy(borrowed, source->copy_dtype);
    pattern_release(borrowed);
    return copy;
}

/* ---- Entries that are not ------------------------------------------------------------------ */

static int compare_entries(const void *first, const void *second) {
    const Entry *a = first;
    const Entry *b = second;
    return a->index != b->index ? (a->index > b->index) - (a->index < b->index)
                                : (a->position > b->position) - (a->position < b->position);
}

/* Stable. Insertion is quick for lines that are short or nearly sorted, which most are. */
static void sort_line(Entry *entries, int64_t count) {
    int64_t moves_left = 16 * count;
    for (int64_t i = 1; i < count; i++) {
        const Entry entry = entries[i];
        int64_t place = i;
        for (; place > 0 && entries[place - 1].index > entry.index; place--) {
            entries[place] = entries[place - 1];
        }
        entries[place] = entry;
        moves_left -= i - place;
        if (moves_left < 0) {
            qsort(entries, count, sizeof *entries, compare_entries);
            return;
        }
    }
}

/* A counting sort by line. `starts` has room for two more than the lines. */
static void group_by_line(const Source *source, Sorted *sorted) {
    const OpdockDType dtype = source->sparse.index_dtype;
    const int64_t count = source->sparse.nnz;
    int64_t *starts = sorted->starts;
    if (source->entry_lines) {
        memset(starts, 0, (sorted->lines + 2) * sizeof *starts);
        for (int64_t i = 0; i < count; i++) {
            starts[index_at(source->entry_lines, dtype, i) + 2]++;
        }
        for (int64_t line = 0; line < sorted->lines; line++) {
            starts[line + 2] += starts[line + 1];
        }
    } else {
        for (int64_t line = 0; line <= sorted->lines; line++) {
            starts[line] = line_start(&source->sparse, line);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t place =
            source->entry_lines ? starts[index_at(source->entry_lines, dtype, i) + 1]++ : i;
        sorted->entries[place] = (Entry){index_at(source->sparse.indices, dtype, i), i};
    }
}

static bool repeats_previous(const Sorted *sorted, int64_t line, int64_t i) {
    return i > sorted->starts[line] && sorted->entries[i].index == sorted->entries[i - 1].index;
}

static void sort_entries(const Source *source, Sorted *sorted) {
    group_by_line(source, sorted);
    sorted->in_given_order = true;
    for (int64_t line = 0; line < sorted->lines; line++) {
        const int64_t start = sorted->starts[line];
        sort_line(sorted->entries + start, sorted->starts[line + 1] - start);
        for (int64_t i = start; i < sorted->starts[line + 1]; i++) {
            sorted->distinct += !repeats_previous(sorted, line, i);
            sorted->in_given_order &= sorted->entries[i].position == i;
        }
    }
}

static Pattern *pattern_of_sorted(Memory *memory, const Source *source, const Sorted *sorted) {
    const bool graph = source->flags & OPDOCK_ENTRIES_GRAPH;
    const OpdockDType dtype = source->copy_dtype;
    Pattern *pattern = pattern_new(memory, dtype, lines_of(&source->view));
    if (!pattern || !pattern_resize(pattern, graph ? source->sparse.nnz : sorted->distinct,
                                    graph && !sorted->in_given_order)) {
        pattern_release(pattern);
        return NULL;
    }
    pattern->is_graph = graph;
    const MXSparse *view = &pattern->view;
    int64_t stored = 0;
    for (int64_t line = 0; line <= sorted->lines; line++) {
        if (view->indptr) {
            set_index(view->indptr, dtype, line, stored);
        }
        for (int64_t i = sorted->starts[line]; line < sorted->lines && i < sorted->starts[line + 1];
             i++) {
            if (view->edge_ids) {
                set_index(view->edge_ids, dtype, stored, sorted->entries[i].position);
            }
            if (graph || !repeats_previous(sorted, line, i)) {
                set_index(view->indices, dtype, stored++, sorted->entries[i].index);
            }
        }
    }
    return pattern;
}

static void gather_values(const Sorted *sorted, const MXTensor *values, const MXTensor *tensor) {
    enum { AHEAD = 16 };
    const int64_t row = count_values(tensor, 1);
    const int64_t row_bytes = row * OPDOCK_DTYPE_BYTES(values->dtype);
    char *next = tensor->data;
    for (int64_t line = 0; line < sorted->lines; line++) {
        for (int64_t i = sorted->starts[line]; i < sorted->starts[line + 1]; i++) {
            const char *given = (char *)values->data + sorted->entries[i].position * row_bytes;
            if (i + AHEAD < values->shape[0]) {
                __builtin_prefetch((char *)values->data +
                                   sorted->entries[i + AHEAD].position * row_bytes);
            }
            if (repeats_previous(sorted, line, i)) {
                values_add(values->dtype, next - row_bytes, given, row);
            } else {
                next = values_copy(next, given, row_bytes);
            }
        }
    }
}

static OpdockStatus tensor_of_sorted(Memory *memory, const Source *source, const Sorted *sorted,
                                     OpdockTensor *values, OpdockTensor **made,
                                     OpdockError *error) {
    const bool repeats = sorted->distinct < source->sparse.nnz;
    if (values && repeats && !values_can_add(source->view.dtype)) {
        return FAIL(error, OPDOCK_UNSUPPORTED,
                    "repeated entries of %s cannot be summed; cast the values to float32",
                    opdock_dtype_name(source->view.dtype));
    }
    Pattern *pattern = pattern_of_sorted(memory, source, sorted);
    if (!values || (sorted->in_given_order && !repeats)) {
        *made = tensor_from_parts(&source->view, pattern, values);
        return OPDOCK_OK;
    }
    OpdockTensor *tensor = tensor_uninitialised(memory, &source->view, pattern);
    OpdockTensor *compact = convert_to_dense(memory, values);
    if (tensor && compact) {
        gather_values(sorted, &compact->view, &tensor->view);
        *made = opdock_tensor_retain(tensor);
    }
    opdock_tensor_release(tensor);
    opdock_tensor_release(compact);
    return OPDOCK_OK;
}

/* Leaves *made NULL if there is no memory. */
static OpdockStatus sort_and_sum(Memory *memory, const Source *source, OpdockTensor *values,
                                 OpdockTensor **made, OpdockError *error) {
    const int64_t lines = source->view.stype == OPDOCK_ROW_SPARSE ? 1 : lines_of(&source->view);
    Block starts = {0};
    Block entries = {0};
    OpdockStatus status = OPDOCK_OK;
    if (block_resize(memory, &starts, (int64_t)((uint64_t)lines + 2), sizeof(int64_t), 8) &&
        block_resize(memory, &entries, source->sparse.nnz, sizeof(Entry), 8)) {
        Sorted sorted = {.lines = lines, .starts = starts.data, .entries = entries.data};
        sort_entries(source, &sorted);
        status = tensor_of_sorted(memory, source, &sorted, values, made, error);
    }
    block_free(memory, &starts);
    block_free(memory, &entries);
    return status;
}

OpdockStatus opdock_tensor_sparse(OpdockHost *host, const OpdockEntries *entries,
                                  OpdockTensor *values, OpdockTensor **tensor, OpdockError *error) {
    OpdockEntries given;
    OPDOCK_TRY(READ_STRUCT(&given, entries, stream, error));
    Source source = {.view = {.ndim = given.ndim,
                              .shape = (int64_t *)given.shape,
                              .dtype = values ? values->view.dtype : OPDOCK_BOOL,
                              .stype = given.stype,
                              .device_type = given.device_type ?: OPDOCK_CPU,
                              .device_id = given.device_id}};
    OPDOCK_TRY(check_form(&given, &source.view, values, error));
    if (source.view.device_type != OPDOCK_CPU) {
        return transfer_entries(host, &given, lines_of(&source.view), values, tensor, error);
    }
    OPDOCK_TRY(read_source(&given, &source, error));
    OpdockTensor *made = NULL;
    if (!source.entry_lines && indices_ascend(&source.sparse, lines_of(&source.view),
                                              given.flags & OPDOCK_ENTRIES_GRAPH)) {
        made = tensor_from_parts(&source.view, adopt(host->memory, &source), values);
    } else {
        OPDOCK_TRY(sort_and_sum(host->memory, &source, values, &made, error));
    }
    return deliver_tensor(made, &source.view, tensor, error);
}
