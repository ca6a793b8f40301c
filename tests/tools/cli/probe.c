/* Operators that hand back their inputs, to show what the command made of its files. */
#include <string.h>

#include <opdock/plugin.h>

/* The first input stands in for any that was left out. */
static const MXTensor *source_of(const OpdockCall *call, uint32_t output) {
    return call->inputs[output > 0 && call->inputs[output] ? output : 0];
}

static OpdockStatus like_inputs(const OpdockCall *call, OpResource *res) {
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        const MXTensor *input = source_of(call, i);
        call->outputs[i]->ndim = input->ndim;
        call->outputs[i]->dtype = input->dtype;
        for (int32_t d = 0; d < input->ndim; d++) {
            call->outputs[i]->shape[d] = input->shape[d];
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus copy(const OpdockCall *call, OpResource *res) {
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        const MXTensor *input = source_of(call, i);
        if (input->sparse) {
            OPDOCK_TRY(res->share_pattern(res, call->outputs[i], input));
        }
        if (input->count > 0) {
            memcpy(call->outputs[i]->data, input->data,
                   (size_t)(input->count * OPDOCK_DTYPE_BYTES(input->dtype)));
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus infer_edges(const OpdockCall *call, OpResource *res) {
    opdock_set_matrix_shape(call->outputs[0], call->inputs[0]->count, 2);
    call->outputs[0]->dtype = OPDOCK_INT64;
    return OPDOCK_OK;
}

static OpdockStatus list_edges(const OpdockCall *call, OpResource *res) {
    const MXSparse *graph = call->inputs[0]->sparse;
    const int64_t *indptr = graph->indptr;
    int64_t(*ends)[2] = call->outputs[0]->data;
    for (int64_t source = 0; source < call->inputs[0]->shape[0]; source++) {
        for (int64_t i = indptr[source]; i < indptr[source + 1]; i++) {
            const int64_t edge = graph->edge_ids ? ((const int64_t *)graph->edge_ids)[i] : i;
            ends[edge][0] = source;
            ends[edge][1] = ((const int64_t *)graph->indices)[i];
        }
    }
    return OPDOCK_OK;
}

typedef struct Bump {
    double by;
    int32_t sign;
} Bump;

/* Adds to x in place, and returns what it was. */
static OpdockStatus bump(const OpdockCall *call, OpResource *res) {
    const Bump *attrs = call->attrs;
    const MXTensor *x = call->inputs[0];
    for (int64_t i = 0; i < x->count; i++) {
        opdock_set_value(call->outputs[0], i, opdock_value(x, i));
        opdock_set_value(call->outputs[1], i, 0);
        opdock_set_value(x, i, opdock_value(x, i) + (attrs->sign ? -attrs->by : attrs->by));
    }
    return OPDOCK_OK;
}

static const OpdockArgDef x[] = {{.name = "x"}};
static const OpdockArgDef y[] = {{.name = "y"}};
static const OpdockArgDef graph[] = {{.name = "graph", .flags = OPDOCK_ARG_GRAPH}};
static const OpdockArgDef three[] = {{.name = "a"},
                                     {.name = "b", .flags = OPDOCK_ARG_OPTIONAL},
                                     {.name = "ids", .flags = OPDOCK_ARG_OPTIONAL}};
static const OpdockArgDef three_out[] = {{.name = "a2"}, {.name = "b2"}, {.name = "ids2"}};
static const OpdockArgDef mutated[] = {{.name = "x", .flags = OPDOCK_ARG_MUTATED}};
static const OpdockArgDef bumped[] = {{.name = "old"}, {.name = "note", .flags = OPDOCK_ARG_SAVED}};
static const OpdockAttrDef bump_attrs[] = {
    {OPDOCK_ATTR(Bump, by, FLOAT), .range = "[0,inf)", .doc = "A \"step\" \\ \xc2\xb5"},
    {OPDOCK_ATTR(Bump, sign, CHOICE), .choices = "up|down", .default_value = "up",
     .doc = "Latin-1: \xb5"},
};

#define COPY_KERNEL(name, its_signature, its_dtypes)                                               \
    static const OpdockKernelDef name[] = {                                                        \
        {.signature = (its_signature), .dtypes = (its_dtypes), .forward = copy}}
COPY_KERNEL(any_kernels, "*->*", NULL);
COPY_KERNEL(single_kernels, "dense->dense", "float32");
COPY_KERNEL(csc_kernels, "csc->csc", NULL);
COPY_KERNEL(rows_kernels, "row_sparse->row_sparse", NULL);
COPY_KERNEL(three_kernels, "dense, dense, dense : int32 | int64 -> dense, dense, dense:*",
            "float32|float64");
static const OpdockKernelDef edges_kernels[] = {
    {.signature = "csr:bool->dense:int64", .forward = list_edges}};
static const OpdockKernelDef bump_kernels[] = {{.name = "plain",
                                                .signature = "dense->dense...",
                                                .dtypes = "float32|float64",
                                                .forward = bump}};

#define COPY_OP(its_name, its_kernels)                                                             \
    {                                                                                              \
        .name = (its_name), OPDOCK_LIST(inputs, x), OPDOCK_LIST(outputs, y),                       \
        OPDOCK_LIST(kernels, its_kernels)                                                          \
    }
static const OpdockOpDef ops[] = {
    COPY_OP("copy", any_kernels),
    COPY_OP("copy_single", single_kernels),
    COPY_OP("copy_csc", csc_kernels),
    COPY_OP("copy_rows", rows_kernels),
    {.name = "copy_three",
     OPDOCK_LIST(inputs, three),
     OPDOCK_LIST(outputs, three_out),
     OPDOCK_LIST(kernels, three_kernels),
     .inferShape = like_inputs,
     .inferType = like_inputs},
    {.name = "edges",
     OPDOCK_LIST(inputs, graph),
     OPDOCK_LIST(outputs, y),
     OPDOCK_LIST(kernels, edges_kernels),
     .inferShape = infer_edges,
     .inferType = infer_edges},
    {.name = "bump",
     .doc = "Moves x.",
     OPDOCK_LIST(inputs, mutated),
     OPDOCK_LIST(outputs, bumped),
     OPDOCK_LIST(attrs, bump_attrs),
     OPDOCK_LIST(kernels, bump_kernels),
     .samples = "x=float32[n] by=1\nx=float64[m,n] by=2"},
};

OPDOCK_PLUGIN("probe", "1.2.3", "Shows what arrived.", ops)
