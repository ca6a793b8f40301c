#include "frame.h"

#include "base/compat.h"
#include "tensor/convert.h"

static Frame *frame_new(OpdockBinding *binding) {
    const OpdockOpDef *op = &binding->op;
    /* Not zeroed: it is large, and a binding may be made for a single call. */
    Frame *frame = malloc(sizeof *frame + (op->inputs_count + op->outputs_count) * sizeof(Outline));
    if (!frame) {
        return NULL;
    }
    resource_init(&frame->resource);
    frame->call = (OpdockCall){.struct_size = sizeof(OpdockCall),
                               .num_inputs = op->inputs_count,
                               .num_outputs = op->outputs_count,
                               .inputs = frame->inputs,
                               .outputs = frame->outputs,
                               .attrs = binding->attrs,
                               .user = op->user};
    frame->binding = binding;
    frame->memory = binding->host->memory;
    frame->too_narrow = false;
    frame->num_held = 0;
    frame->derived = NULL;

    Plan *plan = &frame->plan;
    plan->kernel = NULL;
    plan->inputs = frame->outlines;
    plan->outputs = frame->outlines + op->inputs_count;
    plan->call = frame->call;
    plan->call.inputs = plan->input_views;
    plan->call.outputs = plan->output_views;
    return frame;
}

Frame *frame_find(OpdockBinding *binding) {
    for (int i = 1; i < KEPT_FRAMES; i++) {
        Frame *frame = binding->frames[i] ? atomic_exchange(&binding->frames[i], NULL) : NULL;
        if (frame) {
            return frame;
        }
    }
    return frame_new(binding);
}

void frame_put_away(Frame *frame) {
    for (int i = 0; i < KEPT_FRAMES; i++) {
        Frame *none = NULL;
        if (atomic_compare_exchange_strong(&frame->binding->frames[i], &none, frame)) {
            return;
        }
    }
    free(frame);
}

static void hold_on_gpu(Frame *frame, OpdockTensor *const *tensors, uint32_t count) {
    for (uint32_t i = 0; tensors && i < count; i++) {
        OpdockTensor *tensor = tensors[i];
        if (tensor && tensor->view.device_type == frame->plan.device_type &&
            tensor->view.device_id == frame->plan.device_id) {
            frame->held[frame->num_held++] = opdock_tensor_retain(tensor);
        }
    }
}

OpdockStatus frame_enter_gpu(Frame *frame, const OpdockInvocation *invocation,
                             OpdockTensor *const *output_grads) {
    OpdockError *error = &frame->resource.error;
    Memory *memory = NULL;
    OPDOCK_TRY(memory_open(frame->memory, frame->plan.device_type, frame->plan.device_id,
                           invocation->stream, &memory, error));
    if (!queue_enter(memory_queue(memory))) {
        const OpdockStatus status = memory_explain(memory, FAIL_NO_MEMORY(error), error);
        memory_release(memory);
        return status;
    }
    frame->memory = memory;
    hold_on_gpu(frame, invocation->inputs, invocation->num_inputs);
    hold_on_gpu(frame, invocation->outputs, invocation->num_outputs);
    hold_on_gpu(frame, output_grads, invocation->num_outputs);
    return OPDOCK_OK;
}

void frame_let_go(Frame *frame) {
    Memory *memory = frame->memory;
    const bool on_gpu = memory != frame->binding->host->memory;
    for (uint32_t i = 0; on_gpu && i < frame->num_held; i++) {
        tensor_note_use(frame->held[i], memory);
    }
    derived_free_list(frame->memory, frame->derived);
    frame->derived = NULL;
    while (frame->num_held) {
        opdock_tensor_release(frame->held[--frame->num_held]);
    }
    if (on_gpu) {
        frame->memory = memory_of_cpu(memory);
        queue_leave(memory_queue(memory));
        memory_release(memory);
    }
}

static void clear_failure(Frame *frame) {
    frame_let_go(frame);
    frame->resource.status = OPDOCK_OK;
    frame->too_narrow = false;
}

OpdockStatus frame_report(Frame *frame, OpdockStatus status, OpdockError *error) {
    status = memory_explain(frame->memory, status, &frame->resource.error);
    error_set(error, status, "%s.%s: %s", frame->binding->plugin->descriptor.def.name,
              frame->binding->op.name, frame->resource.error.message);
    clear_failure(frame);
    frame_put_away(frame);
    return status;
}

bool frame_retry_wide(Frame *frame) {
    if (!frame->too_narrow) {
        return false;
    }
    clear_failure(frame);
    return true;
}

static OpdockStatus check_executor(const OpdockExecutor *executor, OpdockError *error) {
    OPDOCK_TRY(CHECK_STRUCT(executor, context, error));
    if (!executor->run || executor->num_workers < 1 || executor->num_workers > MAX_THREADS) {
        return FAIL(error, OPDOCK_INVALID, "an executor needs a run function and 1 to %d workers",
                    MAX_THREADS);
    }
    return OPDOCK_OK;
}

OpdockStatus frame_check_invocation(Frame *frame, const OpdockInvocation *invocation) {
    OpdockError *error = &frame->resource.error;
    const OpdockCall *call = &frame->call;
    OPDOCK_TRY(CHECK_STRUCT(invocation, fell_back, error));
    if (invocation->num_inputs > call->num_inputs) {
        return FAIL(error, OPDOCK_INVALID, "it takes %u input%s, but got %u", call->num_inputs,
                    call->num_inputs == 1 ? "" : "s", invocation->num_inputs);
    }
    if (invocation->num_outputs != call->num_outputs) {
        return FAIL(error, OPDOCK_INVALID,
                    "it has %u output%s, counting saved ones, but the invocation has room for %u",
                    call->num_outputs, call->num_outputs == 1 ? "" : "s", invocation->num_outputs);
    }
    if (invocation->executor) {
        OPDOCK_TRY(check_executor(invocation->executor, error));
    }
    return check_known_flags("invocation", invocation->flags,
                             OPDOCK_ALLOW_FALLBACK | OPDOCK_USE_RANDOM_KEY, error);
}

OpdockStatus frame_plan_anew(Frame *frame, const OpdockInvocation *invocation) {
    frame->input_flags = 0;
    for (uint32_t i = 0; i < frame->call.num_inputs; i++) {
        const OpdockTensor *input = invocation_input(invocation, i);
        frame->inputs[i] = (const MXTensor *)input;
        frame->input_flags |= input ? input->flags : 0;
    }
    return plan_make(&frame->plan, frame->binding, frame->inputs, invocation, &frame->resource);
}

OpdockStatus frame_hold(Frame *frame, OpdockTensor *tensor, const char *role, const char *name,
                        MXTensor **view) {
    if (!tensor) {
        return FAIL(&frame->resource.error, OPDOCK_NO_MEMORY, "out of memory for %s '%s'", role,
                    name);
    }
    frame->held[frame->num_held++] = tensor;
    *view = &tensor->view;
    return OPDOCK_OK;
}

OpdockStatus frame_present(Frame *frame, const OpdockArgDef *arg, bool reads,
                           const MXTensor **view) {
    MXTensor *shown = (MXTensor *)*view;
    const bool graph = arg->flags & OPDOCK_ARG_GRAPH;
    reads &= !graph;
    if ((reads && !shown->data) || (shown->stype != OPDOCK_DENSE && !shown->sparse) ||
        shown->count < 0) {
        return FAIL(&frame->resource.error, OPDOCK_INVALID,
                    "'%s' has no %s, and the kernel needs %s", arg->name,
                    reads ? "values" : "pattern or size", reads ? "them" : "that");
    }
    OpdockTensor *tensor = tensor_of(shown);
    if ((frame->plan.falls_back && shown->sparse && !graph) ||
        (reads && tensor->flags & TENSOR_STRIDED)) {
        MXTensor dense = *shown;
        dense.stype = OPDOCK_DENSE;
        OPDOCK_TRY(frame_hold(frame,
                              reads ? convert_to_dense(frame->memory, tensor)
                                    : tensor_new(frame->memory, &dense),
                              "a dense copy of", arg->name, &shown));
        tensor = tensor_of(shown);
    }
    Pattern *pattern = tensor->pattern;
    if ((pattern && pattern->view.index_dtype != frame->index_dtype) || (!reads && shown->data) ||
        (graph && shown->dtype != OPDOCK_BOOL)) {
        pattern = pattern ? pattern_widened(pattern, frame->index_dtype) : NULL;
        OPDOCK_TRY(frame_hold(frame, tensor_alias(tensor, pattern, reads), "the pattern of",
                              arg->name, &shown));
        shown->dtype = graph ? OPDOCK_BOOL : shown->dtype;
        const Queue *queue = memory_queue(frame->memory);
        if (queue && pattern && !queue_await(queue, memory_queue(pattern->memory))) {
            return FAIL_NO_MEMORY(&frame->resource.error);
        }
    }
    *view = shown;
    return OPDOCK_OK;
}

Pattern *frame_pattern_of(const Frame *frame, const MXTensor *view) {
    const OpdockCall *call = &frame->call;
    bool found = false;
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        found |= call->inputs[i] == view;
    }
    for (uint32_t i = 0; call->output_grads && i < call->num_outputs; i++) {
        found |= call->outputs[i] == view || call->output_grads[i] == view;
    }
    return found && view ? tensor_of(view)->pattern : NULL;
}
