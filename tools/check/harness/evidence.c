#include "evidence.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "io/formats.h"
#include "io/output.h"

/* The inputs of a call that stores more values are not read. */
#define MAX_VALUES ((int64_t)1 << 26)

static bool is_too_large(const Draft *draft) {
    bool is_large = false;
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        is_large |= draft->inputs[i].dtype && draft_count(&draft->inputs[i]) > MAX_VALUES;
    }
    return is_large;
}

/* A compiler's question, with unknown sizes, is no call that files could hold. */
static bool has_unknown_size(const Draft *draft) {
    for (const DraftTensor *input = draft->inputs; input < draft->inputs + draft->num_inputs;
         input++) {
        for (int32_t d = 0; input->dtype && d < input->ndim; d++) {
            if (input->shape[d] < 0 || (input->stype != OPDOCK_DENSE && input->nnz < 0)) {
                return true;
            }
        }
    }
    return false;
}

/* Returns a new reference to a tensor, or to a compact copy if it has strides. */
static OpdockTensor *compact(Journal *journal, OpdockHost *host, OpdockTensor *tensor) {
    const MXTensor *view = opdock_tensor_view(tensor);
    if (!view->strides) {
        return opdock_tensor_retain(tensor);
    }
    OpdockTensor *copy = NULL;
    REQUIRE(journal, new_values, host, view, &copy);
    REQUIRE(journal, opdock_tensor_copy_values, tensor, copy);
    return copy;
}

/* ---- Fingerprints -------------------------------------------------------------------------- */

/* This is FNV-1a. */
static void mix(uint64_t *hash, const void *bytes, int64_t count) {
    for (int64_t i = 0; bytes && i < count; i++) {
        *hash = (*hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
    }
}

static uint64_t take_fingerprint(const Draft *draft, OpdockTensor *const *inputs) {
    uint64_t hash = 0xCBF29CE484222325U;
    char text[2 * sizeof draft->attrs];
    draft_describe(draft, text, sizeof text);
    mix(&hash, text, (int64_t)strlen(text));
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        const MXTensor *view = inputs[i] ? opdock_tensor_view(inputs[i]) : &(MXTensor){0};
        const MXSparse *pattern = view->sparse;
        mix(&hash, view->data, value_bytes(view));
        if (pattern) {
            const int64_t size = OPDOCK_DTYPE_BYTES(pattern->index_dtype);
            mix(&hash, pattern->indptr, size * (count_lines(view) + 1));
            mix(&hash, pattern->indices, size * pattern->nnz);
            mix(&hash, pattern->edge_ids, size * pattern->nnz);
        }
    }
    return hash | 1;
}

/* ---- Files --------------------------------------------------------------------------------- */

static void add_argument(Evidence *evidence, const char *prefix, const char *text) {
    char *end = evidence->words;
    for (int i = 0; i < evidence->num_words; i++) {
        end += strlen(end) + 1;
    }
    set_text(end, sizeof evidence->words - (size_t)(end - evidence->words), "%s%s", prefix, text);
    evidence->num_words++;
}

/* `opdock run` numbers the edges in the order of the file. */
static OpdockStatus write_graph(FILE *file, const MXTensor *graph, OpdockError *error) {
    const MXSparse *pattern = graph->sparse;
    Entry *edges = calloc((size_t)pattern->nnz + 1, sizeof *edges);
    if (!edges) {
        return io_no_memory(error);
    }
    for (Entry entry = {.position = -1}; next_entry(graph, &entry);) {
        edges[pattern->edge_ids
                  ? opdock_index(pattern->edge_ids, pattern->index_dtype, entry.position)
                  : entry.position] = entry;
    }
    (void)fputs("%%MatrixMarket matrix coordinate pattern general\n", file);
    (void)fprintf(file, "%" PRId64 " %" PRId64 " %" PRId64 "\n", graph->shape[0], graph->shape[1],
                  pattern->nnz);
    for (const Entry *edge = edges; edge < edges + pattern->nnz; edge++) {
        (void)fprintf(file, "%" PRId64 " %" PRId64 "\n", edge->row + 1, edge->column + 1);
    }
    free(edges);
    return OPDOCK_OK;
}

/* No format has a row_sparse tensor, so it is written as a matrix with the same rows. */
static OpdockStatus write_rows(FILE *file, const MXTensor *tensor, OpdockError *error) {
    MXTensor matrix = *tensor;
    matrix.ndim = 2;
    matrix.shape =
        (int64_t[]){tensor->shape[0], shape_elements(tensor->ndim - 1, tensor->shape + 1)};
    return mtx_write(file, &matrix, error);
}

static OpdockStatus write_text(const char *path, TensorWriter write, const MXTensor *tensor,
                               OpdockError *error) {
    FILE *file = NULL;
    OPDOCK_TRY(io_locate(output_open(path, &file, error), path, error));
    const OpdockStatus status = output_close(file, write(file, tensor, error), error);
    return outputs_finish(io_locate(status, path, error), error);
}

/* Returns what --as must say, since the file cannot. That is nothing for most inputs. */
static Phrase form_of(const MXTensor *view, bool is_graph) {
    Phrase form = {""};
    if (is_graph && view->stype == OPDOCK_CSC) {
        form = phrase("csc");
    } else if (view->stype == OPDOCK_ROW_SPARSE) {
        form = phrase("row_sparse:%s", opdock_dtype_name(view->dtype));
        for (int32_t d = 0; view->ndim > 2 && d < view->ndim; d++) {
            ADD_TEXT(form.text, "%s%" PRId64 "%s", d ? "," : "[", view->shape[d],
                     d == view->ndim - 1 ? "]" : "");
        }
    } else if (view->dtype == OPDOCK_BFLOAT16) {
        form = phrase("bfloat16");
    }
    return form;
}

static OpdockStatus write_input(Evidence *evidence, const char *folder, const char *name,
                                OpdockTensor *tensor, bool is_graph) {
    const MXTensor *view = opdock_tensor_view(tensor);
    const TensorWriter as_text = is_graph                           ? write_graph
                                 : view->stype == OPDOCK_ROW_SPARSE ? write_rows
                                                                    : NULL;
    const Phrase form = form_of(view, is_graph);
    char path[PATH_MAX];
    SET_TEXT(path, "%s/%s.%s", folder, name, as_text ? "mtx" : view->sparse ? "npz" : "npy");
    add_argument(evidence, phrase("%s=", name).text, path);
    if (*form.text) {
        add_argument(evidence, "--as", "");
        add_argument(evidence, phrase("%s=", name).text, form.text);
    }
    return as_text ? write_text(path, as_text, view, &evidence->error)
                   : io_write_files((const char *[]){path}, &tensor, 1, &evidence->error);
}

static OpdockStatus write_call(Evidence *evidence, const char *folder, OpdockHost *host,
                               const OpdockOpDef *op, const Draft *draft, OpdockTensor **inputs) {
    Random random = {0};
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        if (!inputs[i]) { /* Inference sees no values, so any will do. */
            OPDOCK_TRY(draw_input(host, draft, i, &random, &inputs[i], &evidence->error));
        }
        if (inputs[i] && i < op->inputs_count) {
            const bool is_graph =
                draft->inputs[i].is_graph && opdock_tensor_view(inputs[i])->sparse;
            OPDOCK_TRY(
                write_input(evidence, folder, OPDOCK_AT(op, inputs, i)->name, inputs[i], is_graph));
        }
    }
    for (size_t at = 0; at < draft->attr_bytes; at += strlen(draft->attrs + at) + 1) {
        add_argument(evidence, "", draft->attrs + at);
    }
    return OPDOCK_OK;
}

void note_call(Monitor *monitor, OpdockHost *host, const OpdockOpDef *op, const Draft *draft,
               OpdockTensor *const *inputs) {
    Journal *journal = monitor->journal;
    /* Another thread only runs decoys. */
    if (!monitor->saving.is_on || syscall(SYS_gettid) != getpid() || has_unknown_size(draft)) {
        return;
    }
    const bool is_saved = !is_too_large(draft);
    OpdockTensor *given[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; is_saved && inputs && i < draft->num_inputs; i++) {
        given[i] = inputs[i] ? compact(journal, host, inputs[i]) : NULL;
    }
    journal->fingerprint = is_saved ? take_fingerprint(draft, given) : 0;
    if (is_saved && journal->fingerprint == monitor->saving.fingerprint) {
        Evidence *evidence = memset(journal->answer, 0, sizeof *evidence);
        suspend_deadline(monitor);
        evidence->error.code = write_call(evidence, monitor->saving.folder, host, op, draft, given);
        journal->has_saved = true;
        job_end(journal);
    }
    release_tensors(given);
}
