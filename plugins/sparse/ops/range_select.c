/* out = x[start:end] or x[:, start:end]. */
#include "operators.h"
#include "sparse/algorithms/selection.h"
#include "sparse/view/checks.h"

typedef struct RangeAttrs {
    int64_t dim;
    int64_t start;
    int64_t end;
} RangeAttrs;

static OpdockStatus parse_attrs(OpdockSetup *setup, OpResource *res) {
    const RangeAttrs *attrs = setup->attrs;
    if (attrs->end != OPDOCK_UNSET_INT && attrs->end < attrs->start) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "start is %" PRId64 " but end is %" PRId64 "; end must not be less",
                           attrs->start, attrs->end);
    }
    return OPDOCK_OK;
}

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const RangeAttrs *attrs = call->attrs;
    OPDOCK_TRY(check_dim(res, call->inputs[0], attrs->dim));
    const int64_t size = call->inputs[0]->shape[attrs->dim];
    const bool open = attrs->end == OPDOCK_UNSET_INT;
    const int64_t last = open ? attrs->start : attrs->end;
    if (size != OPDOCK_UNKNOWN && last > size) {
        return opdock_fail(res, OPDOCK_INVALID, "%s is %" PRId64 ", but there are %" PRId64 " %s",
                           open ? "start" : "end", last, size, dim_noun(attrs->dim));
    }
    const int64_t end = open ? size : attrs->end;
    call->outputs[0]->shape[attrs->dim] = end == OPDOCK_UNKNOWN ? end : end - attrs->start;
    return OPDOCK_OK;
}

static Map range_map(const OpdockCall *call) {
    const RangeAttrs *attrs = call->attrs;
    return (Map){
        .dim = (int)attrs->dim, .size = call->inputs[0]->shape[attrs->dim], .offset = attrs->start};
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const Map map = range_map(call);
    return select_mapped(res, &map, call->inputs[0], call->outputs[0]);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const Map map = range_map(call);
    return select_backward(res, &map, call->output_grads[0], call->input_grads[0]);
}

static const OpdockArgDef inputs[] = {{X_WITH_DIM, .flags = LINEAR_INPUT}};

static const OpdockArgDef outputs[] = {
    {.name = "out",
     .flags = OPDOCK_ARG_UNREAD,
     .doc = "end - start rows or columns, in the storage type of x."},
};

static const OpdockAttrDef attrs[] = {
    {DIM_ATTR(RangeAttrs)},
    {OPDOCK_ATTR(RangeAttrs, start, INT), .default_value = "0", .range = "[0,inf)",
     .doc = "The first row or column. It may equal end, or the size, for an empty result."},
    {OPDOCK_ATTR(RangeAttrs, end, INT), .flags = OPDOCK_ATTR_OPTIONAL, .range = "[0,inf)",
     .doc = "One past the last; the size of x if unset. More than that is an error."},
};

static const OpdockKernelDef kernels[] = {
    {.name = "any", .signature = "*->*", RUNS(forward, backward)},
#ifdef OPDOCK_WITH_CUDA
    {.name = "cuda", .signature = "csr|csc->csr|csc", CUDA_HOOKS(forward, backward)},
#endif
};

const OpdockOpDef range_select_op = {
    .name = "range_select",
    .doc = "The rows or columns of x from start up to, but not including, end.",
    .flags = OPDOCK_OP_ZERO_IS_ABSENT,
    LISTS_OF_THIS_FILE,
    .parseAttrs = parse_attrs,
    .inferShape = infer_shape,
    .samples = "x=csr:float32[a+b+c,n] dim=0 start=a end=a+b\n"
               "x=csr:float64[m,a+b+c] dim=1 start=a end=a+b\n"
               "x=row_sparse:float32[a+b,n,2] dim=0 start=a\n",
};
