#include "revisit.h"

#include "steps/allocate.h"
#include "steps/check.h"
#include "steps/copy.h"
#include "steps/infer.h"
#include "steps/intervals.h"
#include "steps/pick.h"

/* ---- Checks -------------------------------------------------------------------------------- */

static bool same_dtype_and_device(const MXTensor *a, const MXTensor *b) {
    return a->dtype == b->dtype && a->device_type == b->device_type && a->device_id == b->device_id;
}

static OpdockStatus check_output(Frame *frame, uint32_t i, const OpdockTensor *output) {
    const MXTensor *planned = &frame->plan.outputs[i].view;
    if (!output || !shape_agrees(&output->view, planned) || output->view.stype != planned->stype ||
        !same_dtype_and_device(&output->view, planned) ||
        (output->view.stype != OPDOCK_DENSE && (!output->pattern || output->pattern->is_graph))) {
        return FAIL(&frame->resource.error, OPDOCK_INVALID,
                    "a derivative needs output '%s' as forward gave it: %s %s %s",
                    frame->binding->op.outputs[i].name, shape_text(planned).text,
                    opdock_storage_name(planned->stype), opdock_dtype_name(planned->dtype));
    }
    return OPDOCK_OK;
}

OpdockStatus plan_call(Frame *frame, const OpdockInvocation *invocation) {
    OPDOCK_TRY(check_call(frame, invocation));
    if (!frame->plan.kernel) {
        OPDOCK_TRY(infer_outputs(frame));
        OPDOCK_TRY(pick_kernel(frame, invocation));
    }
    return OPDOCK_OK;
}

OpdockStatus revisit_call(Frame *frame, const OpdockInvocation *invocation, bool wide) {
    OPDOCK_TRY(plan_call(frame, invocation));
    if (invocation->kernel && invocation->kernel != frame->plan.kernel) {
        return FAIL(&frame->resource.error, OPDOCK_INVALID,
                    "these inputs call for kernel '%s', which did not run forward",
                    frame->plan.kernel->name);
    }
    frame->index_dtype = wide ? OPDOCK_INT64 : frame->plan.index_dtype;
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        const OpdockTensor *output = invocation->outputs[i];
        OPDOCK_TRY(check_output(frame, i, output));
        if (output->pattern && output->pattern->view.index_dtype == OPDOCK_INT64) {
            frame->index_dtype = OPDOCK_INT64;
        }
    }
    return OPDOCK_OK;
}

OpdockStatus check_input_varies(Frame *frame, uint32_t i, const char *noun) {
    const OpdockArgDef *arg = &frame->binding->op.inputs[i];
    const MXTensor *input = frame->inputs[i];
    const bool differentiable = arg->flags & OPDOCK_ARG_DIFFERENTIABLE;
    if (input && differentiable && dtype_is_floating(input->dtype)) {
        return OPDOCK_OK;
    }
    return FAIL(&frame->resource.error, OPDOCK_INVALID, "input '%s' has no %s: it is %s", arg->name,
                noun,
                !input           ? "absent"
                : differentiable ? opdock_dtype_name(input->dtype)
                                 : "not differentiable");
}

OpdockStatus check_derivative(Frame *frame, const OpdockTensor *derivative, const char *noun,
                              const MXTensor *argument, const char *side, const char *name) {
    OpdockError *error = &frame->resource.error;
    const MXTensor *view = &derivative->view;
    if (!shape_agrees(view, argument) || !same_dtype_and_device(view, argument)) {
        return FAIL(error, OPDOCK_INVALID, "%s '%s' is %s %s on %s, but its %s is %s %s on %s",
                    side, name, shape_text(argument).text, opdock_dtype_name(argument->dtype),
                    opdock_device_name(argument->device_type), noun, shape_text(view).text,
                    opdock_dtype_name(view->dtype), opdock_device_name(view->device_type));
    }
    if (!view->data || (derivative->pattern && derivative->pattern->is_graph)) {
        return FAIL(error, OPDOCK_INVALID, "the %s of %s '%s' is a graph or has no values", noun,
                    side, name);
    }
    return OPDOCK_OK;
}

OpdockStatus check_tangents(Frame *frame, const OpdockInvocation *invocation,
                            OpdockTensor *const *tangents, uint64_t *given) {
    *given = 0;
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        if (tangents[i]) {
            OPDOCK_TRY(check_input_varies(frame, i, "tangent"));
            OPDOCK_TRY(check_derivative(frame, tangents[i], "tangent", frame->inputs[i], "input",
                                        frame->binding->op.inputs[i].name));
            *given |= UINT64_C(1) << i;
        }
    }
    return OPDOCK_OK;
}

/* ---- What the kernel gets ------------------------------------------------------------------ */

OpdockStatus prepare_arguments(Frame *frame, const OpdockInvocation *invocation) {
    const OpdockOpDef *op = &frame->binding->op;
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        const OpdockArgDef *arg = &op->outputs[i];
        const MXTensor *passed = &invocation->outputs[i]->view;
        OPDOCK_TRY(prepare_argument(
            frame, arg, arg->flags & OPDOCK_ARG_UNREAD ? READS_NONE : READS_COMPACT, &passed));
        frame->outputs[i] = (MXTensor *)passed;
    }
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const OpdockArgDef *arg = &op->inputs[i];
        const Reads reads = arg->flags & OPDOCK_ARG_UNREAD
                                ? READS_NONE
                                : reads_by_mask(frame->plan.kernel->strided_inputs, i);
        if (frame->inputs[i]) {
            OPDOCK_TRY(prepare_argument(frame, arg, reads, &frame->inputs[i]));
        }
    }
    return frame->plan.limited ? check_intervals(frame) : OPDOCK_OK;
}

OpdockStatus prepare_tangents(Frame *frame, const OpdockInvocation *invocation,
                              OpdockTensor *const *tangents, const MXTensor **views) {
    const OpdockOpDef *op = &frame->binding->op;
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        views[i] = NULL;
        if (i < invocation->num_inputs && tangents[i]) {
            MXTensor *projected = NULL;
            OPDOCK_TRY(frame_hold(frame, copy_to_pattern(frame, tangents[i], invocation->inputs[i]),
                                  "the tangent of", op->inputs[i].name, &projected));
            views[i] = projected;
            OPDOCK_TRY(prepare_argument(frame, &op->inputs[i], READS_COMPACT, &views[i]));
        }
    }
    return OPDOCK_OK;
}
