/* out[i, j] = row i of op(lhs) . column j of op(rhs), at each position that `pattern` stores.
 *
 * The kernels want each operand as a "side": one row of inner values for each i, or for each j. */
#include "checks.h"
#include "common/entry_dot.h"
#include "common/row_sum.h"
#include "common/transpose.h"
#include "common/variants.h"
#include "operators.h"
#include "pairing.h"

typedef struct SampledAttrs {
    bool transpose_a;
    bool transpose_b;
} SampledAttrs;

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const SampledAttrs *attrs = call->attrs;
    const Product product = {call->isa, call->inputs[1], call->inputs[2], attrs->transpose_a,
                             attrs->transpose_b};
    OPDOCK_TRY(check_matrix(res, "lhs", product.lhs));
    OPDOCK_TRY(check_matrix(res, "rhs", product.rhs));
    OPDOCK_TRY(infer_product(res, &product, call->outputs[0]));
    return check_same_shape(res, "pattern", call->inputs[0], "the product", call->outputs[0]);
}

static OpdockStatus infer_type(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->dtype = call->inputs[1]->dtype;
    return OPDOCK_OK;
}

/* The stored lines of a tensor; for row_sparse, as a csr with the same order of values. */
static OpdockStatus pattern_of_any(OpResource *res, const MXTensor *tensor, Pattern *pattern) {
    if (is_compressed(tensor)) {
        *pattern = pattern_of(tensor);
        return OPDOCK_OK;
    }
    const Lines rows = stored_lines(tensor);
    OPDOCK_TRY(pattern_full(res, rows.stored, rows.length, pattern));
    void *indptr =
        res->alloc_cpu(res, saturating_add(rows.size, 1), OPDOCK_DTYPE_BYTES(pattern->index_dtype));
    if (!indptr) {
        return OPDOCK_NO_MEMORY;
    }
    for (int64_t row = 0, place = 0; row <= rows.size; row++) {
        opdock_set_index(indptr, pattern->index_dtype, row, place * rows.length);
        place += place < rows.stored && stored_line(&rows, place).id == row;
    }
    pattern->rows = rows.size;
    pattern->indptr = indptr;
    return OPDOCK_OK;
}

/* Whether the memory of lhs (dim 0) or rhs (dim 1) holds the transpose of its side. */
static bool is_transposed(const OpdockCall *call, int dim) {
    const SampledAttrs *attrs = call->attrs;
    return dim ? !attrs->transpose_b : attrs->transpose_a;
}

static int64_t inner_size(const OpdockCall *call) {
    return call->inputs[1]->shape[!is_transposed(call, 0)];
}

static OpdockStatus read_side(const OpdockCall *call, OpResource *res, int dim, const void **side) {
    const MXTensor *operand = call->inputs[1 + dim];
    *side = operand->data;
    if (!is_transposed(call, dim)) {
        return OPDOCK_OK;
    }
    const int64_t size = OPDOCK_DTYPE_BYTES(operand->dtype);
    void *copy = res->alloc_cpu(res, operand->count, size);
    *side = copy;
    return copy ? transpose_dense(res, copy, operand->data, operand->shape[0], operand->shape[1],
                                  size)
                : OPDOCK_NO_MEMORY;
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const MXTensor *positions = call->inputs[0];
    MXTensor *out = call->outputs[0];
    OPDOCK_TRY(res->share_pattern(res, out, positions));
    Pattern pattern;
    EntryDot dot = {
        .isa = call->isa, .dtype = out->dtype, .width = inner_size(call), .out = out->data};
    OPDOCK_TRY(pattern_of_any(res, positions, &pattern));
    OPDOCK_TRY(read_side(call, res, major_dim(positions), &dot.by_row));
    OPDOCK_TRY(read_side(call, res, !major_dim(positions), &dot.by_column));
    return entry_dot(res, &pattern, &dot);
}

/* The gradient of a side is that of the result, by its lines along `dim`, times the other side. */
static OpdockStatus side_gradient(const OpdockCall *call, OpResource *res, const Pattern *stored,
                                  int dim) {
    const MXTensor *gradient = call->input_grads[1 + dim];
    const int64_t size = OPDOCK_DTYPE_BYTES(gradient->dtype);
    Pattern lines = *stored;
    if (dim != major_dim(call->inputs[0])) {
        OPDOCK_TRY(pattern_transpose(res, stored, &lines));
    }
    RowSum sum = {.isa = call->isa,
                  .dtype = gradient->dtype,
                  .width = inner_size(call),
                  .weights = call->output_grads[0]->data,
                  .out = gradient->data};
    OPDOCK_TRY(read_side(call, res, !dim, &sum.source));
    if (!is_transposed(call, dim)) {
        return row_sum(res, &lines, &sum);
    }
    sum.out = res->alloc_cpu(res, gradient->count, size);
    OPDOCK_TRY(sum.out ? row_sum(res, &lines, &sum) : OPDOCK_NO_MEMORY);
    return transpose_dense(res, gradient->data, sum.out, lines.rows, sum.width, size);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    Pattern pattern;
    OPDOCK_TRY(pattern_of_any(res, call->inputs[0], &pattern));
    OPDOCK_TRY(call->input_grads[1] ? side_gradient(call, res, &pattern, 0) : OPDOCK_OK);
    return call->input_grads[2] ? side_gradient(call, res, &pattern, 1) : OPDOCK_OK;
}

static const OpdockArgDef inputs[] = {
    {.name = "pattern",
     .flags = OPDOCK_ARG_UNREAD,
     .doc = "A sparse matrix in the shape of the product. Its values, of any dtype, are not read."},
    {.name = "lhs", .flags = OPDOCK_ARG_DIFFERENTIABLE, .doc = "A dense matrix."},
    {.name = "rhs",
     .flags = OPDOCK_ARG_DIFFERENTIABLE,
     .doc = "A dense matrix. With transpose_b it is read in place; without, it is copied first."},
};

static const OpdockArgDef outputs[] = {
    {.name = "out", .flags = OPDOCK_ARG_UNREAD, .doc = "The pattern, with values of the product."},
};

static const OpdockAttrDef attrs[] = {
    {TRANSPOSE_ATTR(SampledAttrs, transpose_a, "lhs")},
    {TRANSPOSE_ATTR(SampledAttrs, transpose_b, "rhs")},
};

static const OpdockKernelDef kernels[] = {
    {.name = "any",
     .signature = SPARSE ":*,dense,dense->" SPARSE,
     .dtypes = FLOATS,
     .isa = BEST_ISA,
     RUNS(forward, backward)},
};

const OpdockOpDef sampled_dot_op = {
    .name = "sampled_dot",
    .doc = "The dense product op(lhs) op(rhs), computed only at the positions that pattern stores "
           "(SDDMM).",
    OPDOCK_LIST(inputs, inputs),
    OPDOCK_LIST(outputs, outputs),
    OPDOCK_LIST(attrs, attrs),
    OPDOCK_LIST(kernels, kernels),
    .inferShape = infer_shape,
    .inferType = infer_type,
    .samples = "pattern=csr:float32[m,n] lhs=float32[m,k] rhs=float32[n,k] transpose_b=true\n"
               "pattern=csr:bool[m,n] lhs=float64[m,k] rhs=float64[k,n]\n"
               "pattern=csc:float32[m,n] lhs=float32[33,m] rhs=float32[33,n] transpose_a=true\n",
};
