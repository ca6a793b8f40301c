/* out[e] = exp(logits[e]) / the sum of exp(logits[f]) over the edges f that share e's destination,
 * or its source, for each value of a row. */
#include "graph/call/device.h"
#include "operators.h"

typedef struct SoftmaxAttrs {
    int32_t norm_by;
} SoftmaxAttrs;

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    return check_rows(res, "logits", call->inputs[1], call->inputs[0], TARGET_EDGE, "");
}

static OpdockStatus run(const OpdockCall *call, OpResource *res, const MXTensor *values,
                        const void *out_gradient, const MXTensor *result) {
    const SoftmaxAttrs *attrs = call->attrs;
    if (!result || result->count == 0) {
        return OPDOCK_OK;
    }
    const Device *device = device_of(call);
    Softmax softmax = {.graph = call->inputs[0],
                       .isa = call->isa,
                       .dtype = result->dtype,
                       .by = attrs->norm_by,
                       .width = result->count / result->shape[0],
                       .values = values->data,
                       .out_gradient = out_gradient,
                       .result = result->data};
    const bool compact = softmax.by != stored_by(softmax.graph) &&
                         is_mostly_unused(softmax.graph->shape[softmax.by], softmax.graph->count);
    OPDOCK_TRY((compact ? device->by_used_node : device->by_node)(res, softmax.graph, softmax.by,
                                                                  &softmax.groups));
    return device->softmax(res, &softmax);
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    return run(call, res, call->inputs[1], NULL, call->outputs[0]);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    return run(call, res, call->outputs[0], call->output_grads[0]->data, call->input_grads[1]);
}

static const OpdockArgDef inputs[] = {
    {GRAPH_INPUT},
    {.name = "logits",
     .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_UNREAD,
     .doc = "A row for each edge."},
};

static const OpdockArgDef outputs[] = {{.name = "out", .doc = "Weights, in the shape of logits."}};

static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(SoftmaxAttrs, norm_by, CHOICE), .choices = "src|dst", .default_value = "dst",
     .doc = "The end that the edges of one softmax share."},
};

static const OpdockKernelDef kernels[] = {
    KERNELS("csr|csc,dense->dense"),
};

const OpdockOpDef edge_softmax_op = {
    .name = "edge_softmax",
    .doc = "A softmax over the edges of each node. A group that is all -inf gets 0.",
    OPDOCK_LIST(inputs, inputs),
    OPDOCK_LIST(outputs, outputs),
    OPDOCK_LIST(attrs, attrs),
    OPDOCK_LIST(kernels, kernels),
    .inferShape = infer_shape,
    .samples = "graph=csr|csc:bool[s,d]{e} logits=float32[e] norm_by=dst|src\n"
               "graph=csr|csc:bool[s,d]{e} logits=float64[e,k,2](-5,5) norm_by=dst|src\n",
};
