/* A call's way through the host: plan, check, allocate, run, validate. */
#include "services/sizing.h"
#include "steps/fallback.h"
#include "steps/state.h"
#include "tensor/convert.h"

/* ---- What the kernel may write ------------------------------------------------------------- */

static bool overlaps_array(const OpdockTensor *written, const void *array, int64_t count,
                           OpdockDType dtype) {
    const uintptr_t low = (uintptr_t)array;
    return count > 0 && low < written->high &&
           written->low < low + count * OPDOCK_DTYPE_BYTES(dtype);
}

/* Inlined, it would take registers from the warm call. */
__attribute__((noinline)) static bool overlaps_pattern(const OpdockTensor *written,
                                                       const Pattern *pattern) {
    const MXSparse *view = &pattern->view;
    return overlaps_array(written, view->indptr, pattern->lines + 1, view->index_dtype) ||
           overlaps_array(written, view->indices, view->nnz, view->index_dtype);
}

/* Refuses a tensor that the kernel will write if it shares memory with any input but `self`. */
static inline OpdockStatus check_apart(Frame *frame, const OpdockInvocation *invocation,
                                       const OpdockTensor *written, const OpdockArgDef *self) {
    const OpdockArgDef *args = frame->binding->op.inputs;
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        const OpdockTensor *input = invocation->inputs[i];
        if (input && UNLIKELY((tensors_overlap(written, input) && &args[i] != self) ||
                              (input->flags & TENSOR_BORROWS_PATTERN &&
                               overlaps_pattern(written, input->pattern)))) {
            return FAIL(&frame->resource.error, OPDOCK_INVALID,
                        "'%s' is written, but it overlaps input '%s'; pass a copy of one",
                        self->name, args[i].name);
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus refuse_to_write(Frame *frame, const OpdockTensor *tensor, const char *name) {
    return FAIL(&frame->resource.error, OPDOCK_INVALID, "'%s' is written in place, but it %s", name,
                tensor->flags & TENSOR_NO_VALUES ? "has no values"
                : tensor->flags & TENSOR_STRIDED ? "is strided or misaligned; make it contiguous"
                                                 : "is read-only");
}

enum { UNWRITABLE = TENSOR_NO_VALUES | TENSOR_STRIDED | TENSOR_READ_ONLY };

/* ---- Inputs -------------------------------------------------------------------------------- */

static OpdockStatus prepare_inputs(Frame *frame, const OpdockInvocation *invocation) {
    if (frame->plan.device_type != OPDOCK_CPU) {
        OPDOCK_TRY(frame_enter_gpu(frame, invocation, NULL));
    }
    if (frame->plan.falls_back) {
        fallback_log_once(frame->binding, &frame->plan);
    }
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        const OpdockTensor *input = invocation->inputs[i];
        const OpdockArgDef *arg = &frame->binding->op.inputs[i];
        if (input && arg->flags & OPDOCK_ARG_MUTATED) {
            OPDOCK_TRY(input->flags & UNWRITABLE ? refuse_to_write(frame, input, arg->name)
                                                 : check_apart(frame, invocation, input, arg));
        }
        if (input) {
            OPDOCK_TRY(frame_present(frame, arg, true, &frame->inputs[i]));
        }
    }
    return OPDOCK_OK;
}

/* ---- Outputs ------------------------------------------------------------------------------- */

static OpdockStatus refuse_output(Frame *frame, const OpdockTensor *given, uint32_t i) {
    const Outline *planned = &frame->plan.outputs[i];
    const char *name = frame->binding->op.outputs[i].name;
    if (!planned->kind) {
        return FAIL(&frame->resource.error, OPDOCK_INVALID,
                    "the kernel sizes output '%s' as it runs, so the caller cannot supply it",
                    name);
    }
    if (outline_matches(planned, given)) {
        return refuse_to_write(frame, given, name);
    }
    const MXTensor *want = &planned->view;
    const MXTensor *got = &given->view;
    return FAIL(&frame->resource.error, OPDOCK_INVALID,
                "output '%s' must be %s dense %s on %s:%d, but it is %s %s %s on %s:%d", name,
                shape_text(want).text, opdock_dtype_name(want->dtype),
                opdock_device_name(want->device_type), want->device_id, shape_text(got).text,
                opdock_storage_name(got->stype), opdock_dtype_name(got->dtype),
                opdock_device_name(got->device_type), got->device_id);
}

static inline OpdockStatus accept_output(Frame *frame, const OpdockInvocation *invocation,
                                         uint32_t i) {
    OpdockTensor *given = invocation->outputs[i];
    const OpdockArgDef *args = frame->binding->op.outputs;
    if (UNLIKELY(given->flags || !outline_matches(&frame->plan.outputs[i], given))) {
        return refuse_output(frame, given, i);
    }
    for (uint32_t earlier = 0; earlier < i; earlier++) {
        if (invocation->outputs[earlier] && tensors_overlap(given, invocation->outputs[earlier])) {
            return FAIL(&frame->resource.error, OPDOCK_INVALID, "outputs '%s' and '%s' overlap",
                        args[earlier].name, args[i].name);
        }
    }
    frame->outputs[i] = &given->view;
    return check_apart(frame, invocation, given, &args[i]);
}

__attribute__((cold)) static OpdockStatus restore_output(Frame *frame, OpdockTensor *given,
                                                         uint32_t i, OpdockStatus status) {
    const Outline *planned = &frame->plan.outputs[i];
    given->view = planned->view;
    given->view.shape = memcpy(given->shape, planned->shape, sizeof given->shape);
    given->view.data = (void *)given->low;
    return status
               ?: FAIL(&frame->resource.error, OPDOCK_BAD_PLUGIN, KERNEL_CHANGED, "output",
                       frame->binding->op.outputs[i].name);
}

/* The caller's own outputs outlive the call, so any change to their description is undone, even if
 * the kernel has failed with `status`. */
static inline OpdockStatus guard_outputs(Frame *frame, const OpdockInvocation *invocation,
                                         OpdockStatus status) {
    for (size_t i = invocation->num_outputs; i-- > 0;) {
        OpdockTensor *given = invocation->outputs[i];
        if (given && UNLIKELY(!outline_describes(&frame->plan.outputs[i], given))) {
            status = restore_output(frame, given, (uint32_t)i, status);
        }
    }
    return status;
}

static OpdockStatus make_output(Frame *frame, uint32_t i) {
    MXTensor view = frame->plan.outputs[i].view;
    view.stype = frame->plan.falls_back ? OPDOCK_DENSE : view.stype;
    const bool sized = view.stype == OPDOCK_DENSE && shape_agrees(&view, &view);
    OpdockTensor *output =
        sized ? tensor_uninitialised(frame->memory, &view, NULL) : tensor_new(frame->memory, &view);
    const char *name = frame->binding->op.outputs[i].name;
    if (frame_hold(frame, output, "output", name, &frame->outputs[i]) != OPDOCK_OK || !output) {
        error_append(&frame->resource.error, ", which is %s", shape_text(&view).text);
        return OPDOCK_NO_MEMORY;
    }
    output->flags |= sized ? 0 : TENSOR_KERNEL_SIZES;
    return OPDOCK_OK;
}

static void hand_over(const Frame *frame, OpdockInvocation *invocation) {
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        if (!invocation->outputs[i]) {
            invocation->outputs[i] = opdock_tensor_retain(tensor_of(frame->outputs[i]));
        }
    }
}

/* Checks every new output before it hands over any, so that a failed call has created nothing. */
static OpdockStatus deliver_outputs(Frame *frame, OpdockInvocation *invocation) {
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        const MXTensor *planned = &frame->plan.outputs[i].view;
        const char *name = frame->binding->op.outputs[i].name;
        OpdockTensor *output = tensor_of(frame->outputs[i]);
        if (!invocation->outputs[i]) {
            OPDOCK_TRY(sizing_finish(output, planned, "output", name, &frame->resource.error));
        }
        if (frame->plan.falls_back && planned->stype != OPDOCK_DENSE) {
            OPDOCK_TRY(frame_hold(frame, convert_to_sparse(output, planned->stype), "output", name,
                                  &frame->outputs[i]));
        }
    }
    hand_over(frame, invocation);
    return OPDOCK_OK;
}

/* ---- Calls --------------------------------------------------------------------------------- */

static inline OpdockStatus plan_invocation(Frame *frame, OpdockInvocation *invocation) {
    OPDOCK_TRY(frame_plan(frame, invocation));
    invocation->kernel = frame->plan.kernel;
    invocation->isa = frame->plan.isa;
    invocation->fell_back = frame->plan.falls_back;
    return OPDOCK_OK;
}

/* Inlined twice, so that the usual call never tests `wide`. */
__attribute__((always_inline)) static inline OpdockStatus
forward(Frame *frame, OpdockInvocation *invocation, bool wide) {
    OPDOCK_TRY(plan_invocation(frame, invocation));
    const Plan *plan = &frame->plan;
    frame->index_dtype = wide ? OPDOCK_INT64 : plan->index_dtype;
    if (UNLIKELY(wide || !plan->plain ||
                 frame->input_flags & (TENSOR_NO_VALUES | TENSOR_STRIDED))) {
        OPDOCK_TRY(prepare_inputs(frame, invocation));
    }
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        OPDOCK_TRY(invocation->outputs[i] ? accept_output(frame, invocation, i)
                                          : make_output(frame, i));
    }
    if (frame->binding->op.flags & OPDOCK_OP_RANDOM &&
        !(invocation->flags & OPDOCK_USE_RANDOM_KEY) && !wide) {
        invocation->random_key = host_draw_key(frame->binding->host);
    }
    frame_equip(frame, invocation);
    OPDOCK_TRY(
        guard_outputs(frame, invocation, run_kernel(frame, plan->kernel->forward, "forward")));
    return frame->num_held ? deliver_outputs(frame, invocation) : OPDOCK_OK;
}

OpdockStatus opdock_forward(OpdockBinding *binding, OpdockInvocation *invocation,
                            OpdockError *error) {
    Frame *frame = frame_open(binding);
    if (UNLIKELY(!frame)) {
        return FAIL_NO_MEMORY(error);
    }
    OpdockStatus status = forward(frame, invocation, false);
    if (UNLIKELY(status != OPDOCK_OK) && frame_retry_wide(frame)) {
        status = forward(frame, invocation, true);
    }
    return frame_close(frame, status, error);
}

static OpdockStatus outline_outputs(Frame *frame, OpdockInvocation *invocation) {
    OPDOCK_TRY(plan_invocation(frame, invocation));
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        OPDOCK_TRY(invocation->outputs[i]
                       ? accept_output(frame, invocation, i)
                       : frame_hold(frame, tensor_new(frame->memory, &frame->plan.outputs[i].view),
                                    "output", frame->binding->op.outputs[i].name,
                                    &frame->outputs[i]));
    }
    hand_over(frame, invocation);
    return OPDOCK_OK;
}

OpdockStatus opdock_infer(OpdockBinding *binding, OpdockInvocation *invocation,
                          OpdockError *error) {
    Frame *frame = frame_open(binding);
    return frame ? frame_close(frame, outline_outputs(frame, invocation), error)
                 : FAIL_NO_MEMORY(error);
}
