/* A call's way through the host. Each of the six steps of forward() has its file in steps/. */
#include "revisit.h"
#include "steps/allocate.h"
#include "steps/check.h"
#include "steps/infer.h"
#include "steps/infer_by_rule.h"
#include "steps/pick.h"
#include "steps/run.h"
#include "steps/validate.h"

static inline void report_kernel(const Plan *plan, OpdockInvocation *invocation) {
    invocation->kernel = plan->kernel;
    invocation->isa = plan->isa;
    invocation->fell_back = plan->falls_back;
}

/* `wide` is for a second run, after 32-bit indices have proved too narrow. This function is inlined
 * twice, so that the usual call never tests it. */
ALWAYS_INLINE OpdockStatus forward(Frame *frame, OpdockInvocation *invocation, bool wide) {
    OPDOCK_TRY(check_call(frame, invocation));
    if (UNLIKELY(!frame->plan.kernel)) { /* otherwise the last call's plan still holds */
        OPDOCK_TRY(infer_outputs(frame));
        OPDOCK_TRY(pick_kernel(frame, invocation));
    }
    report_kernel(&frame->plan, invocation);
    OPDOCK_TRY(allocate_arguments(frame, invocation, wide));
    const OpdockStatus status = run_forward(frame, invocation, wide);
    return validate_outputs(frame, invocation, status);
}

OpdockStatus opdock_forward(OpdockBinding *binding, OpdockInvocation *invocation,
                            OpdockError *error) {
    Frame *frame = frame_open(binding);
    if (UNLIKELY(!frame)) {
        return out_of_memory(error);
    }
    OpdockStatus status = forward(frame, invocation, false);
    if (UNLIKELY(status != OPDOCK_OK) && frame_retry_wide(frame)) {
        status = forward(frame, invocation, true);
    }
    return frame_close(frame, status, error);
}

static OpdockStatus outline_outputs(Frame *frame, OpdockInvocation *invocation) {
    OPDOCK_TRY(plan_call(frame, invocation));
    report_kernel(&frame->plan, invocation);
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        OPDOCK_TRY(invocation->outputs[i]
                       ? accept_output(frame, invocation, i)
                       : frame_hold(frame, tensor_new(frame->memory, &frame->plan.outputs[i].view),
                                    "output", frame->binding->op.outputs[i].name,
                                    &frame->outputs[i]));
    }
    store_outputs(frame, invocation);
    return OPDOCK_OK;
}

OpdockStatus opdock_infer(OpdockBinding *binding, OpdockInvocation *invocation,
                          OpdockError *error) {
    Frame *frame = frame_open(binding);
    return frame ? frame_close(frame, outline_outputs(frame, invocation), error)
                 : out_of_memory(error);
}

static OpdockStatus infer_sizes(Frame *frame, const OpdockInvocation *invocation,
                                OpdockSizeStep step, void *context) {
    OpdockError *error = &frame->resource.error;
    if (!frame->binding->rule) {
        return FAIL(error, OPDOCK_UNSUPPORTED, "it has no shape rule");
    }
    if (!step) {
        return FAIL(error, OPDOCK_INVALID, "opdock_infer_sizes needs a function for the steps");
    }
    OpdockInvocation known;
    OPDOCK_TRY(READ_STRUCT(&known, invocation, fell_back, error));
    known.struct_size = sizeof known;
    known.num_outputs = frame->call.num_outputs;
    OPDOCK_TRY(plan_call(frame, &known));
    return tell_sizes(frame, step, context);
}

OpdockStatus opdock_infer_sizes(OpdockBinding *binding, const OpdockInvocation *invocation,
                                OpdockSizeStep step, void *context, OpdockError *error) {
    Frame *frame = frame_open(binding);
    return frame ? frame_close(frame, infer_sizes(frame, invocation, step, context), error)
                 : out_of_memory(error);
}
