/* Backward takes the same six steps as forward, and so reaches the kernel that ran forward. */
#include "base/names.h"
#include "steps/allocate.h"
#include "steps/check.h"
#include "steps/infer.h"
#include "steps/pick.h"
#include "steps/run.h"
#include "steps/validate.h"
#include "tensor/convert.h"

typedef struct Request {
    const OpdockInvocation *invocation;
    OpdockGradients gradients;
} Request;

static uint8_t wanted(const Request *request, uint32_t i) {
    return i < request->invocation->num_inputs ? request->gradients.wanted[i] : OPDOCK_GRAD_NONE;
}

/* ---- Checks -------------------------------------------------------------------------------- */

static OpdockStatus check_wanted(Frame *frame, const OpdockArgDef *arg, const MXTensor *input,
                                 uint8_t form) {
    OpdockError *error = &frame->resource.error;
    if (form > OPDOCK_GRAD_ROW_SPARSE) {
        return FAIL(error, OPDOCK_UNSUPPORTED,
                    "there is no form %d of gradient, which was asked for '%s'", form, arg->name);
    }
    if (!input || !(arg->flags & OPDOCK_ARG_DIFFERENTIABLE) || !dtype_is_floating(input->dtype)) {
        return FAIL(error, OPDOCK_INVALID, "input '%s' has no gradient: it is %s", arg->name,
                    !input                                   ? "absent"
                    : arg->flags & OPDOCK_ARG_DIFFERENTIABLE ? opdock_dtype_name(input->dtype)
                                                             : "not differentiable");
    }
    if (form == OPDOCK_GRAD_ROW_SPARSE && input->stype != OPDOCK_ROW_SPARSE) {
        if (!(arg->flags & OPDOCK_ARG_ROW_SPARSE_GRAD)) {
            return FAIL(error, OPDOCK_INVALID, "input '%s' offers no row_sparse gradient",
                        arg->name);
        }
        if (input->stype != OPDOCK_DENSE || input->ndim < 2) {
            return FAIL(error, OPDOCK_INVALID,
                        "a row_sparse gradient is for a dense input with 2 or more dimensions, "
                        "but '%s' is %s %s",
                        arg->name, shape_text(input).text, opdock_storage_name(input->stype));
        }
    }
    return frame->plan.kernel->backward
               ? OPDOCK_OK
               : FAIL(error, OPDOCK_UNSUPPORTED, "kernel '%s' has no backward",
                      frame->plan.kernel->name);
}

static bool same_dtype_and_device(const MXTensor *a, const MXTensor *b) {
    return a->dtype == b->dtype && a->device_type == b->device_type && a->device_id == b->device_id;
}

static OpdockStatus check_output(Frame *frame, uint32_t i, const OpdockTensor *output,
                                 const OpdockTensor *gradient) {
    OpdockError *error = &frame->resource.error;
    const char *name = frame->binding->op.outputs[i].name;
    const MXTensor *planned = &frame->plan.outputs[i].view;
    if (!output || !shape_agrees(&output->view, planned) || output->view.stype != planned->stype ||
        !same_dtype_and_device(&output->view, planned) ||
        (output->view.stype != OPDOCK_DENSE && (!output->pattern || output->pattern->is_graph))) {
        return FAIL(error, OPDOCK_INVALID,
                    "backward needs output '%s' as forward gave it: %s %s %s", name,
                    shape_text(planned).text, opdock_storage_name(planned->stype),
                    opdock_dtype_name(planned->dtype));
    }
    if (!gradient) {
        return OPDOCK_OK;
    }
    const MXTensor *view = &gradient->view;
    if (!shape_agrees(view, &output->view) || !same_dtype_and_device(view, planned)) {
        return FAIL(error, OPDOCK_INVALID,
                    "output '%s' is %s %s on %s, but its gradient is %s %s on %s", name,
                    shape_text(&output->view).text, opdock_dtype_name(planned->dtype),
                    opdock_device_name(planned->device_type), shape_text(view).text,
                    opdock_dtype_name(view->dtype), opdock_device_name(view->device_type));
    }
    if (!view->data || (gradient->pattern && gradient->pattern->is_graph)) {
        return FAIL(error, OPDOCK_INVALID,
                    "the gradient of output '%s' is a graph or has no values", name);
    }
    return OPDOCK_OK;
}

static OpdockTensor *given_gradient(const Request *request, uint32_t i) {
    return request->gradients.output_grads ? request->gradients.output_grads[i] : NULL;
}

/* This also picks the index width, which must hold every pattern of the call. */
static OpdockStatus check_request(Frame *frame, const Request *request, bool *any_wanted) {
    OpdockError *error = &frame->resource.error;
    const OpdockInvocation *invocation = request->invocation;
    const OpdockOpDef *op = &frame->binding->op;
    if (invocation->num_inputs && (!request->gradients.wanted || !request->gradients.input_grads)) {
        return FAIL(error, OPDOCK_INVALID,
                    "the gradients need wanted and input_grads, one each for every input");
    }
    if (invocation->kernel && invocation->kernel != frame->plan.kernel) {
        return FAIL(error, OPDOCK_INVALID,
                    "these inputs call for kernel '%s', which did not run forward",
                    frame->plan.kernel->name);
    }
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        if (wanted(request, i)) {
            OPDOCK_TRY(check_wanted(frame, &op->inputs[i], frame->inputs[i], wanted(request, i)));
            *any_wanted = true;
        }
        if (wanted(request, i) == OPDOCK_GRAD_ROW_SPARSE &&
            !binding_may_try_index32(frame->binding, frame->inputs[i])) {
            frame->index_dtype = OPDOCK_INT64;
        }
    }
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        const OpdockTensor *output = invocation->outputs[i];
        OPDOCK_TRY(check_output(frame, i, output, given_gradient(request, i)));
        if (output->pattern && output->pattern->view.index_dtype == OPDOCK_INT64) {
            frame->index_dtype = OPDOCK_INT64;
        }
    }
    return OPDOCK_OK;
}

/* ---- What the kernel gets ------------------------------------------------------------------ */

static OpdockStatus prepare_output(Frame *frame, const Request *request, uint32_t i) {
    const OpdockArgDef *arg = &frame->binding->op.outputs[i];
    const OpdockTensor *output = request->invocation->outputs[i];
    const MXTensor *passed = &output->view;
    OPDOCK_TRY(prepare_argument(frame, arg, !(arg->flags & OPDOCK_ARG_UNREAD), &passed));
    frame->outputs[i] = (MXTensor *)passed;
    frame->output_grads[i] = NULL;
    if (arg->flags & OPDOCK_ARG_SAVED || !dtype_is_floating(passed->dtype)) {
        return OPDOCK_OK;
    }
    OpdockTensor *given = given_gradient(request, i);
    MXTensor *gradient = NULL;
    OPDOCK_TRY(
        frame_hold(frame,
                   given ? convert_to_pattern(frame->memory, given, output)
                         : tensor_zeros(frame->memory, &output->view,
                                        output->pattern ? pattern_retain(output->pattern) : NULL),
                   "the gradient of", arg->name, &gradient));
    frame->output_grads[i] = gradient;
    return prepare_argument(frame, arg, true, &frame->output_grads[i]);
}

static OpdockStatus prepare_input(Frame *frame, uint32_t i, uint8_t form) {
    const OpdockArgDef *arg = &frame->binding->op.inputs[i];
    frame->input_grads[i] = NULL;
    if (!frame->inputs[i]) {
        return OPDOCK_OK;
    }
    const bool by_rows = form == OPDOCK_GRAD_ROW_SPARSE && frame->inputs[i]->stype == OPDOCK_DENSE;
    OPDOCK_TRY(prepare_argument(frame, arg, !(arg->flags & OPDOCK_ARG_UNREAD), &frame->inputs[i]));
    if (form == OPDOCK_GRAD_NONE) {
        return OPDOCK_OK;
    }
    MXTensor view = *frame->inputs[i];
    OpdockTensor *gradient = NULL;
    if (by_rows) {
        view.stype = OPDOCK_ROW_SPARSE;
        gradient = tensor_new(frame->memory, &view);
        if (gradient) {
            gradient->flags |= TENSOR_KERNEL_SIZES;
        }
    } else {
        Pattern *pattern = tensor_of(frame->inputs[i])->pattern;
        const bool written = frame->plan.kernel->flags & OPDOCK_KERNEL_WRITES_GRADS;
        gradient = (written ? tensor_uninitialised : tensor_zeros)(
            frame->memory, &view, pattern ? pattern_keep(pattern) : NULL);
    }
    return frame_hold(frame, gradient, "the gradient of", arg->name, &frame->input_grads[i]);
}

/* ---- What the caller gets ------------------------------------------------------------------ */

/* A sparse input's gradient gets the caller's pattern, though the kernel saw a dense copy of the
 * input, or its indices widened. */
static OpdockStatus finish_gradient(Frame *frame, const OpdockTensor *input, uint32_t i) {
    const char *name = frame->binding->op.inputs[i].name;
    OpdockTensor *gradient = tensor_of(frame->input_grads[i]);
    OPDOCK_TRY(
        validate_result(gradient, &input->view, "gradient of", name, &frame->resource.error));
    if (input->pattern && !gradient->pattern) {
        return frame_hold(frame, convert_to_pattern(frame->memory, gradient, input),
                          "the gradient of", name, &frame->input_grads[i]);
    }
    if (input->pattern && !(input->flags & TENSOR_BORROWS_PATTERN)) {
        tensor_set_pattern(gradient, pattern_retain(input->pattern));
    }
    return OPDOCK_OK;
}

static OpdockStatus run_backward(Frame *frame, const Request *request) {
    const OpdockOpDef *op = &frame->binding->op;
    if (frame->plan.device_type != OPDOCK_CPU) {
        OPDOCK_TRY(frame_enter_gpu(frame, request->invocation, request->gradients.output_grads));
    }
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        OPDOCK_TRY(prepare_output(frame, request, i));
    }
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        OPDOCK_TRY(prepare_input(frame, i, wanted(request, i)));
    }
    frame->call.output_grads = frame->output_grads;
    frame->call.input_grads = frame->input_grads;
    const OpdockStatus status =
        run_kernel(frame, request->invocation, frame->plan.kernel->backward, "backward");
    frame->call.output_grads = NULL;
    frame->call.input_grads = NULL;
    OPDOCK_TRY(status);
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        if (wanted(request, i)) {
            OPDOCK_TRY(finish_gradient(frame, request->invocation->inputs[i], i));
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus backward(Frame *frame, const Request *request, bool wide) {
    const OpdockInvocation *invocation = request->invocation;
    bool any_wanted = false;
    OPDOCK_TRY(check_call(frame, invocation));
    if (!frame->plan.kernel) {
        OPDOCK_TRY(infer_outputs(frame));
        OPDOCK_TRY(pick_kernel(frame, invocation));
    }
    frame->index_dtype = wide ? OPDOCK_INT64 : frame->plan.index_dtype;
    OPDOCK_TRY(check_request(frame, request, &any_wanted));
    if (any_wanted) {
        OPDOCK_TRY(run_backward(frame, request));
    }
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        request->gradients.input_grads[i] =
            wanted(request, i) ? opdock_tensor_retain(tensor_of(frame->input_grads[i])) : NULL;
    }
    return OPDOCK_OK;
}

OpdockStatus opdock_backward(OpdockBinding *binding, const OpdockInvocation *invocation,
                             const OpdockGradients *gradients, OpdockError *error) {
    Request request = {.invocation = invocation};
    OPDOCK_TRY(READ_STRUCT(&request.gradients, gradients, input_grads, error));
    OPDOCK_TRY(check_known_flags("reserved", gradients->reserved, 0, error));
    Frame *frame = TRY_MEMORY(frame_open(binding), error);
    OpdockStatus status = backward(frame, &request, false);
    if (status != OPDOCK_OK && frame_retry_wide(frame)) {
        status = backward(frame, &request, true);
    }
    return frame_close(frame, status, error);
}
