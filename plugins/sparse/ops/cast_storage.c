/* out = x, in another storage type.
 *
 * Forward makes the result's pattern and then copies the values that both tensors store; backward
 * is the same copy the other way. A "block" is a tensor of whole rows, dense or row_sparse. */
#include "operators.h"
#include "sparse/algorithms/recompress.h"
#include "sparse/view/map.h"

typedef struct CastAttrs {
    int32_t stype;
} CastAttrs;

/* ---- Values -------------------------------------------------------------------------------- */

/* The block `whole` stores all that `part` does. */
typedef struct Expansion {
    Lines part;
    Lines whole;
} Expansion;

static void expand_lines(const void *arg, int64_t begin, int64_t end, int64_t worker) {
    const Lines part = ((const Expansion *)arg)->part;
    const Lines whole = ((const Expansion *)arg)->whole;
    const int64_t size = OPDOCK_DTYPE_BYTES(part.dtype);
    for (int64_t place = begin; place < end; place++) {
        const Line line = stored_line(&part, place);
        if (!line.indices) { /* A row of a row_sparse goes into a dense tensor. */
            copy_value(whole.values, line.id, part.values, place, line.count * size);
        } else if (line.count > 0) {
            const Line target = find_line(&whole, line.id);
            for (int64_t i = 0; i < line.count; i++) {
                copy_value(whole.values, line_find(&target, line_index(&line, i), i), part.values,
                           line.first + i, size);
            }
        }
    }
}

/* Writes all of `to`, from a tensor of another storage type. At least one is a block. */
static OpdockStatus copy_shared(OpResource *res, const MXTensor *from, const MXTensor *to) {
    if (from->stype == OPDOCK_DENSE || is_compressed(to)) {
        return gather_values(res, NULL, from, to);
    }
    Expansion expansion = {.part = stored_lines(from)};
    OPDOCK_TRY(lines_along(res, to, major_dim(from), &expansion.whole));
    OPDOCK_TRY(zero_bytes(res, to->data, value_bytes(to)));
    return team_run(res, (Team){from->count, res->num_workers},
                    from->count ? expansion.part.stored : 0, expand_lines, &expansion);
}

/* ---- Patterns ------------------------------------------------------------------------------ */

/* Both of these count what `out` keeps of x, and write it into `pattern` unless that is NULL. */

static int64_t list_nonzero_rows(const MXTensor *x, const MXTensor *out, const MXSparse *pattern) {
    const int64_t length = stored_lines(x).length;
    int64_t count = 0;
    for (int64_t row = 0; length > 0 && row < x->shape[0]; row++) {
        if (any_nonzero(x->data, x->dtype, row * length, length)) {
            if (pattern) {
                opdock_set_index(pattern->indices, pattern->index_dtype, count, row);
            }
            count++;
        }
    }
    return count;
}

static int64_t list_entries(const MXTensor *x, const MXTensor *out, const MXSparse *pattern) {
    if (x->sparse && !pattern) {
        return x->count; /* stored zeros stay stored */
    }
    const bool csr = out->stype == OPDOCK_CSR;
    const Lines rows = stored_lines(x);
    const Line ids = {.index_dtype = rows.index_dtype, .indices = rows.ids};
    const int64_t columns = x->shape[1];
    const int64_t lines = x->shape[!csr];
    int64_t count = 0;
    for (int64_t line = 0, stored = 0; line < lines && (pattern || x->count); line++) {
        const bool has_row = csr && stored < rows.stored && line_index(&ids, stored) == line;
        const int64_t length = !csr ? rows.stored : has_row ? columns : 0;
        for (int64_t i = 0; i < length; i++) {
            const int64_t place = csr ? stored * columns + i : i * columns + line;
            const bool keep = x->sparse || any_nonzero(x->data, x->dtype, place, 1);
            if (keep && pattern) {
                opdock_set_index(pattern->indices, pattern->index_dtype, count,
                                 csr ? i : line_index(&ids, i));
            }
            count += keep;
        }
        stored += has_row;
        if (pattern) {
            opdock_set_index(pattern->indptr, pattern->index_dtype, line + 1, count);
        }
    }
    if (pattern) {
        opdock_set_index(pattern->indptr, pattern->index_dtype, 0, 0);
    }
    return count;
}

static OpdockStatus make_pattern(OpResource *res, const MXTensor *x, MXTensor *out) {
    if (!is_compressed(x)) {
        int64_t (*list)(const MXTensor *, const MXTensor *, const MXSparse *) =
            is_compressed(out) ? list_entries : list_nonzero_rows;
        OPDOCK_TRY(res->alloc_sparse(res, out, list(x, out, NULL)));
        list(x, out, out->sparse);
        return OPDOCK_OK;
    }
    const Pattern stored = pattern_of(x);
    Pattern rows;
    OPDOCK_TRY(x->stype == OPDOCK_CSR ? pattern_compact(res, &stored, &rows)
                                      : pattern_transpose_compact(res, &stored, &rows));
    OPDOCK_TRY(res->alloc_sparse(res, out, rows.rows));
    return copy_bytes(res, out->sparse->indices, rows.row_ids,
                      rows.rows * OPDOCK_DTYPE_BYTES(rows.index_dtype));
}

/* ---- The operator -------------------------------------------------------------------------- */

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const OpdockStorage stype = ((const CastAttrs *)call->attrs)->stype;
    const MXTensor *x = call->inputs[0];
    if (stype != OPDOCK_DENSE && (x->ndim < 2 || (x->ndim > 2 && stype != OPDOCK_ROW_SPARSE))) {
        return opdock_fail(res, OPDOCK_INVALID, "%s, but the shape of x is %s",
                           stype == OPDOCK_ROW_SPARSE ? "row_sparse needs two dimensions or more"
                                                      : "csr and csc need a matrix",
                           opdock_shape_text(x).text);
    }
    return OPDOCK_OK;
}

static OpdockStatus infer_stype(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->stype = ((const CastAttrs *)call->attrs)->stype;
    return OPDOCK_OK;
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    MXTensor *out = call->outputs[0];
    if (out->stype == x->stype) {
        OPDOCK_TRY(store_like(res, out, x));
        return copy_bytes(res, out->data, x->data, value_bytes(x));
    }
    if (is_compressed(x) && is_compressed(out)) {
        return recompress(res, x, out);
    }
    OPDOCK_TRY(out->stype == OPDOCK_DENSE ? OPDOCK_OK : make_pattern(res, x, out));
    return copy_shared(res, x, out);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const MXTensor *out_grad = call->output_grads[0];
    MXTensor *x_grad = call->input_grads[0];
    if (out_grad->stype == x_grad->stype) {
        return copy_bytes(res, x_grad->data, out_grad->data, value_bytes(x_grad));
    }
    if (is_compressed(x_grad) && is_compressed(out_grad)) {
        return recompress_backward(res, call->inputs[0], out_grad, x_grad);
    }
    return copy_shared(res, out_grad, x_grad);
}

static const OpdockArgDef inputs[] = {
    {.name = "x", .flags = LINEAR_INPUT, .doc = "Any tensor."},
};

static const OpdockArgDef outputs[] = {
    {.name = "out", .flags = OPDOCK_ARG_UNREAD, .doc = "The same values."},
};

static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(CastAttrs, stype, CHOICE), .choices = "dense|row_sparse|csr|csc",
     .doc = "The storage of the result."},
};

static const OpdockKernelDef kernels[] = {
    {.name = "any", .signature = "*->*", RUNS(forward, backward)},
#ifdef OPDOCK_WITH_CUDA
    {.name = "any_cuda",
     .signature = "*->*",
     CUDA_HOOKS(cast_storage_cuda, cast_storage_backward_cuda)},
#endif
};

const OpdockOpDef cast_storage_op = {
    .name = "cast_storage",
    .doc = "Converts between any two storage types. From dense it drops zeros (for row_sparse, "
           "rows of zeros), and those get no gradient. Stored zeros stay stored.",
    .flags = OPDOCK_OP_ZERO_IS_ABSENT,
    LISTS_OF_THIS_FILE,
    .inferShape = infer_shape,
    .inferSType = infer_stype,
    .samples = "x=dense|row_sparse|csr|csc:float64[m,n] stype=dense|row_sparse|csr|csc\n"
               "x=dense|row_sparse|csr|csc:int8[m,n](0,2) stype=dense|row_sparse|csr|csc\n"
               "x=dense|row_sparse:float32[m,n,3] stype=dense|row_sparse\n",
};
