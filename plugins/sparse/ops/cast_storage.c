/* out = x, in another storage type.
 *
 * Forward makes the result's pattern and then copies the values that both tensors store; backward
 * is the same copy the other way. A "block" is a tensor of whole rows, dense or row_sparse. */
#include "common/cuda/hooks.h"
#include "common/pattern/split.h"
#include "common/values.h"
#include "operators.h"
#include "sparse/algorithms/recompress.h"

typedef struct CastAttrs {
    int32_t stype;
} CastAttrs;

static bool is_block(const MXTensor *tensor) {
    return tensor->stype == OPDOCK_DENSE || tensor->stype == OPDOCK_ROW_SPARSE;
}

static int64_t stored_rows(const MXTensor *block) {
    return block->sparse ? block->sparse->nnz : block->shape[0];
}

static int64_t row_length(const MXTensor *block) {
    return block->count / max64(1, stored_rows(block));
}

static int64_t row_id(const MXTensor *block, int64_t i) {
    const MXSparse *sparse = block->sparse;
    return sparse ? opdock_index(sparse->indices, sparse->index_dtype, i) : i;
}

/* Where a block keeps `row`, which it must store. */
static int64_t place_of_row(const MXTensor *block, int64_t row) {
    int64_t low = block->sparse ? 0 : row;
    int64_t high = block->sparse ? block->sparse->nnz - 1 : row;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (row_id(block, middle) < row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* ---- Values -------------------------------------------------------------------------------- */

/* `part` stores a subset of what the block `whole` stores. */
typedef struct Exchange {
    const MXTensor *part;
    const MXTensor *whole;
    bool into_part;
} Exchange;

SPECIALISED void exchange(const Exchange *job, int64_t in_part, int64_t in_whole, int64_t size) {
    if (job->into_part) {
        copy_value(job->part->data, in_part, job->whole->data, in_whole, size);
    } else {
        copy_value(job->whole->data, in_whole, job->part->data, in_part, size);
    }
}

static void exchange_rows(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Exchange *job = arg;
    const int64_t bytes = row_length(job->part) * OPDOCK_DTYPE_BYTES(job->part->dtype);
    for (int64_t i = begin; i < end; i++) {
        exchange(job, i, row_id(job->part, i), bytes);
    }
}

static void exchange_entries(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Exchange *job = arg;
    const Pattern pattern = pattern_of(job->part);
    const bool csr = job->part->stype == OPDOCK_CSR;
    const int64_t columns = job->part->shape[1];
    for (int64_t p = begin, line = row_holding(&pattern, begin); p < end; line++) {
        const int64_t stop = min64(end, pattern_start(&pattern, line + 1));
        const int64_t row = csr && p < stop ? place_of_row(job->whole, line) : 0;
        for (; p < stop; p++) {
            const int64_t index = pattern_column(&pattern, p);
            const int64_t place =
                csr ? row * columns + index : place_of_row(job->whole, index) * columns + line;
            exchange(job, p, place, OPDOCK_DTYPE_BYTES(job->part->dtype));
        }
    }
}

/* Writes all of `to`, from a tensor of another storage type. At least one is a block. */
static OpdockStatus copy_shared(OpResource *res, const MXTensor *from, const MXTensor *to) {
    const bool into_part = from->stype == OPDOCK_DENSE || !is_block(to);
    Exchange job = {into_part ? to : from, into_part ? from : to, into_part};
    if (!into_part) {
        OPDOCK_TRY(zero_bytes(res, to->data, value_bytes(to)));
    }
    if (job.part->count == 0) {
        return OPDOCK_OK;
    }
    const int64_t nnz = job.part->sparse->nnz;
    return res->parallel_for(res, nnz, grain_for(max64(16, value_bytes(job.part) / nnz)),
                             is_block(job.part) ? exchange_rows : exchange_entries, &job);
}

/* ---- Patterns ------------------------------------------------------------------------------ */

/* Both of these count what `out` keeps of x, and write it into `pattern` unless that is NULL. */

static int64_t list_nonzero_rows(const MXTensor *x, const MXTensor *out, const MXSparse *pattern) {
    const int64_t length = row_length(x);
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
    const int64_t columns = x->shape[1];
    const int64_t lines = x->shape[!csr];
    int64_t count = 0;
    for (int64_t line = 0, stored = 0; line < lines && (pattern || x->count); line++) {
        const bool has_row = csr && stored < stored_rows(x) && row_id(x, stored) == line;
        const int64_t length = !csr ? stored_rows(x) : has_row ? columns : 0;
        for (int64_t i = 0; i < length; i++) {
            const int64_t place = csr ? stored * columns + i : i * columns + line;
            const bool keep = x->sparse || any_nonzero(x->data, x->dtype, place, 1);
            if (keep && pattern) {
                opdock_set_index(pattern->indices, pattern->index_dtype, count,
                                 csr ? i : row_id(x, i));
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
    if (is_block(x)) {
        int64_t (*list)(const MXTensor *, const MXTensor *, const MXSparse *) =
            is_block(out) ? list_nonzero_rows : list_entries;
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
        OPDOCK_TRY(x->sparse ? res->share_pattern(res, out, x) : OPDOCK_OK);
        return copy_bytes(res, out->data, x->data, value_bytes(x));
    }
    if (!is_block(x) && !is_block(out)) {
        return recompress(res, x, out);
    }
    OPDOCK_TRY(out->stype == OPDOCK_DENSE ? OPDOCK_OK : make_pattern(res, x, out));
    return copy_shared(res, x, out);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const MXTensor *out_grad = call->output_grads[0];
    MXTensor *x_grad = call->input_grads[0];
    if (!x_grad) {
        return OPDOCK_OK;
    }
    if (out_grad->stype == x_grad->stype) {
        return copy_bytes(res, x_grad->data, out_grad->data, value_bytes(x_grad));
    }
    if (!is_block(x_grad) && !is_block(out_grad)) {
        return recompress_backward(res, call->inputs[0], out_grad, x_grad);
    }
    return copy_shared(res, out_grad, x_grad);
}

static const OpdockArgDef inputs[] = {
    {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_UNREAD, .doc = "Any tensor."},
};

static const OpdockArgDef outputs[] = {
    {.name = "out", .flags = OPDOCK_ARG_UNREAD, .doc = "The same values."},
};

static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(CastAttrs, stype, CHOICE), .choices = "dense|row_sparse|csr|csc",
     .doc = "The storage of the result."},
};

OpdockHookFunction cast_storage_cuda, cast_storage_backward_cuda; /* in storage.cu */

static const OpdockKernelDef kernels[] = {
    {.name = "any",
     .signature = "*->*",
     .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS,
     .forward = forward,
     .backward = backward},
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
