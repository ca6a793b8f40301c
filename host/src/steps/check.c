#include "check.h"

#include "pick.h"

static OpdockStatus check_executor(const OpdockExecutor *executor, OpdockError *error) {
    OPDOCK_TRY(CHECK_STRUCT(executor, context, error));
    if (!executor->run || executor->num_workers < 1 || executor->num_workers > MAX_THREADS) {
        return FAIL(error, OPDOCK_INVALID, "an executor needs a run function and 1 to %d workers",
                    MAX_THREADS);
    }
    return OPDOCK_OK;
}

OpdockStatus check_invocation(Frame *frame, const OpdockInvocation *invocation) {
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
    return check_known_flags("invocation", invocation->flags, INVOCATION_FLAGS, error);
}

static OpdockStatus check_input(const OpdockArgDef *arg, const OpdockTensor *tensor,
                                OpdockError *error) {
    if (!tensor) {
        return arg->flags & OPDOCK_ARG_OPTIONAL
                   ? OPDOCK_OK
                   : FAIL(error, OPDOCK_INVALID, "input '%s' is missing", arg->name);
    }
    const OpdockStorage stype = tensor->view.stype;
    if (arg->flags & OPDOCK_ARG_GRAPH && stype != OPDOCK_CSR && stype != OPDOCK_CSC) {
        return FAIL(error, OPDOCK_INVALID,
                    "input '%s' must be a graph or a csr or csc matrix, not %s", arg->name,
                    opdock_storage_name(stype));
    }
    if (!(arg->flags & OPDOCK_ARG_GRAPH) && tensor->pattern && tensor->pattern->is_graph) {
        return FAIL(error, OPDOCK_INVALID,
                    "input '%s' takes a matrix, but got a graph, which may have parallel edges",
                    arg->name);
    }
    return OPDOCK_OK;
}

/* `first` is the input that put the call on its device, or NULL if the invocation did. */
static OpdockStatus refuse_device(const Plan *plan, const char *first, const char *name,
                                  const MXTensor *view, OpdockError *error) {
    error_set(error, OPDOCK_INVALID, first ? "'%s'" : "%s", first ?: "the invocation");
    error_append(error, " is on %s:%d but '%s' is on %s:%d; copy them to one device",
                 opdock_device_name(plan->device_type), plan->device_id, name,
                 opdock_device_name(view->device_type), view->device_id);
    return OPDOCK_INVALID;
}

OpdockStatus check_inputs(Frame *frame, const OpdockInvocation *invocation) {
    const OpdockOpDef *op = &frame->binding->op;
    OpdockError *error = &frame->resource.error;
    Plan *plan = &frame->plan;
    const char *first = NULL;
    frame->input_flags = 0;
    plan->kernel = NULL;
    plan->requested_type = invocation->device_type;
    plan->requested_id = invocation->device_id;
    plan->device_type = plan->requested_type ?: OPDOCK_CPU;
    plan->device_id = plan->requested_id;
    OPDOCK_TRY(check_device(plan->device_type, plan->device_id, error));
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const OpdockTensor *input = invocation_input(invocation, i);
        const MXTensor *view = frame->inputs[i] = (const MXTensor *)input;
        OPDOCK_TRY(check_input(&op->inputs[i], input, error));
        plan->inputs[i].type_key = 0;
        plan->input_views[i] = input ? &plan->inputs[i].view : NULL;
        if (!input) {
            continue;
        }
        if ((first || plan->requested_type) &&
            (view->device_type != plan->device_type || view->device_id != plan->device_id)) {
            return refuse_device(plan, first, op->inputs[i].name, view, error);
        }
        first = first ?: op->inputs[i].name;
        frame->input_flags |= input->flags;
        plan->device_type = view->device_type;
        plan->device_id = view->device_id;
        outline_copy(&plan->inputs[i], view);
        plan->inputs[i].type_key = input->type_key;
        if (op->inputs[i].flags & OPDOCK_ARG_GRAPH) {
            plan->inputs[i].view.dtype = OPDOCK_BOOL;
        }
    }
    return pick_check_inputs(plan, frame->binding, invocation->flags & OPDOCK_ALLOW_FALLBACK,
                             error);
}
