#include "softmax.h"

Softmax softmax_of(const OpdockCall *call) {
    const MXTensor *graph = call->inputs[0];
    const MXTensor *out = call->outputs[0];
    const int32_t by = ((const SoftmaxAttrs *)call->attrs)->norm_by;
    const bool backward = call->input_grads;
    if (out->count == 0) {
        return (Softmax){0};
    }
    return (Softmax){.graph = graph,
                     .dtype = out->dtype,
                     .by = by,
                     .compact =
                         by != stored_by(graph) && is_mostly_unused(graph->shape[by], graph->count),
                     .width = out->count / out->shape[0],
                     .values = backward ? out->data : call->inputs[1]->data,
                     .out_gradient = backward ? call->output_grads[0]->data : NULL,
                     .result = backward ? gradient_of(call, 1) : out->data};
}
