#include "faulty.h"

static OpdockStatus double_values(OpResource *res, Fault fault, const MXTensor *from,
                                  const MXTensor *to) {
    if (from->device_type == OPDOCK_CUDA) {
        return double_on_gpu(res, fault, from, to);
    }
    for (int64_t i = 0; i < from->count; i++) {
        opdock_set_value(to, i, 2 * opdock_value(from, i));
    }
    return OPDOCK_OK;
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const Fault fault = (Fault)(uintptr_t)call->user;
    const MXTensor *x = call->inputs[0];
    OPDOCK_TRY(x->sparse ? res->share_pattern(res, call->outputs[0], x) : OPDOCK_OK);
    return double_values(res, fault, x, call->outputs[0]);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const Fault fault = (uintptr_t)call->user == has_a_wrong_gradient ? is_a_little_off : sound;
    return double_values(res, fault, call->output_grads[0], call->input_grads[0]);
}

static const OpdockArgDef inputs[] = {{.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE}};
static const OpdockArgDef outputs[] = {{.name = "y"}};

#define KERNEL .signature = "*->*", .dtypes = "float32", .forward = forward, .backward = backward
static const OpdockKernelDef kernels[] = {{KERNEL}, {KERNEL, .device_type = OPDOCK_CUDA}};

#define OPERATOR(fault)                                                                            \
    {.name = #fault,                                                                               \
     .user = (void *)(fault),                                                                      \
     OPDOCK_LIST(inputs, inputs),                                                                  \
     OPDOCK_LIST(outputs, outputs),                                                                \
     OPDOCK_LIST(kernels, kernels),                                                                \
     .samples = "x=float32[m,n]"},
static const OpdockOpDef ops[] = {FAULTS(OPERATOR)};

OPDOCK_PLUGIN("faulty", "1.0.0", "CUDA kernels with faults to find.", ops)
