#include "frame/plan.h"

#include "pick.h"

bool shape_agrees(const MXTensor *view, const MXTensor *planned) {
    bool agrees = view->ndim == planned->ndim;
    for (int32_t d = 0; agrees && d < view->ndim; d++) {
        agrees = view->shape[d] >= 0 &&
                 (view->shape[d] == planned->shape[d] || planned->shape[d] == OPDOCK_UNKNOWN);
    }
    return agrees;
}

static void outline_copy(Outline *outline, const MXTensor *view) {
    *outline = (Outline){.view = *view};
    outline->view.shape = outline->shape;
    outline->view.data = NULL;
    outline->view.sparse = NULL;
    for (int32_t d = 0; d < view->ndim; d++) {
        outline->shape[d] = view->shape[d];
    }
}

/* ---- Inputs -------------------------------------------------------------------------------- */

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

static OpdockStatus outline_inputs(Plan *plan, const OpdockOpDef *op, const MXTensor *const *inputs,
                                   OpdockError *error) {
    const char *first = NULL;
    plan->device_type = plan->named_type ?: OPDOCK_CPU;
    plan->device_id = plan->named_id;
    OPDOCK_TRY(check_device(plan->device_type, plan->device_id, error));
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const MXTensor *view = inputs[i];
        OPDOCK_TRY(check_input(&op->inputs[i], tensor_of(view), error));
        plan->inputs[i].kind = 0;
        plan->input_views[i] = view ? &plan->inputs[i].view : NULL;
        if (!view) {
            continue;
        }
        if ((first || plan->named_type) &&
            (view->device_type != plan->device_type || view->device_id != plan->device_id)) {
            return refuse_device(plan, first, op->inputs[i].name, view, error);
        }
        first = first ?: op->inputs[i].name;
        plan->device_type = view->device_type;
        plan->device_id = view->device_id;
        outline_copy(&plan->inputs[i], view);
        plan->inputs[i].kind = tensor_of(view)->kind;
        if (op->inputs[i].flags & OPDOCK_ARG_GRAPH) {
            plan->inputs[i].view.dtype = OPDOCK_BOOL;
        }
    }
    return OPDOCK_OK;
}

/* ---- Inference ----------------------------------------------------------------------------- */

/* What outputs are like unless inference says otherwise. */
static MXTensor default_output(const Plan *plan, const OpdockOpDef *op) {
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        if (plan->input_views[i] && !(op->inputs[i].flags & OPDOCK_ARG_GRAPH)) {
            return *plan->input_views[i];
        }
    }
    return (MXTensor){.struct_size = sizeof(MXTensor),
                      .dtype = OPDOCK_FLOAT32,
                      .device_type = plan->device_type,
                      .device_id = plan->device_id};
}

static OpdockStatus run_hook(OpdockHook hook, const char *name, Plan *plan, Resource *resource) {
    return hook ? resource_result(resource, hook(&plan->call, &resource->table), name) : OPDOCK_OK;
}

static OpdockStatus check_outputs(const Plan *plan, const OpdockOpDef *op, OpdockStatus blame,
                                  OpdockError *error) {
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        const Outline *output = &plan->outputs[i];
        if (output->view.shape != output->shape) {
            return FAIL(error, OPDOCK_BAD_PLUGIN,
                        "inference replaced the shape pointer of output '%s'; copy the dimensions",
                        op->outputs[i].name);
        }
        if (output->view.device_type != plan->device_type ||
            output->view.device_id != plan->device_id) {
            return FAIL(error, OPDOCK_BAD_PLUGIN,
                        "inference changed the device of output '%s'; it must stay the call's",
                        op->outputs[i].name);
        }
        if (check_description(&output->view, true, error) != OPDOCK_OK) {
            error_prepend(error, "%soutput '%s': ",
                          blame == OPDOCK_BAD_PLUGIN ? "inference is wrong about " : "",
                          op->outputs[i].name);
            return error->code = blame;
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus infer(Plan *plan, const OpdockOpDef *op, OpdockStorage *preferred,
                          Resource *resource) {
    MXTensor like = default_output(plan, op);
    *preferred = like.stype;
    like.stype = OPDOCK_DENSE;
    like.count = OPDOCK_UNKNOWN;
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        outline_copy(&plan->outputs[i], &like);
        plan->output_views[i] = &plan->outputs[i].view;
    }
    OPDOCK_TRY(run_hook(op->inferShape, "inferShape", plan, resource));
    OPDOCK_TRY(run_hook(op->inferType, "inferType", plan, resource));
    OPDOCK_TRY(run_hook(op->inferSType, "inferSType", plan, resource));
    return check_outputs(plan, op, OPDOCK_BAD_PLUGIN, &resource->error);
}

/* ---- What follows from the kernel ---------------------------------------------------------- */

static void settle(Plan *plan, const OpdockBinding *binding, const MXTensor *const *inputs,
                   const OpdockKernelDef *kernel) {
    const OpdockOpDef *op = &binding->op;
    bool wide = !(kernel->flags & OPDOCK_KERNEL_INDEX32);
    bool has_narrow_input = false;
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const MXSparse *sparse = inputs[i] ? inputs[i]->sparse : NULL;
        wide |= sparse && sparse->index_dtype == OPDOCK_INT64;
        /* A plan made for an outline, which has no pattern, also serves a tensor with int32. */
        has_narrow_input |= sparse ? sparse->index_dtype == OPDOCK_INT32
                                   : inputs[i] && inputs[i]->stype != OPDOCK_DENSE;
    }
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        MXTensor *view = &plan->outputs[i].view;
        clear_past_rank(view);
        view->count = count_values(view, OPDOCK_UNKNOWN);
        plan->outputs[i].kind = view->count >= 0 ? tensor_kind(view, NULL) : 0;
        wide |= view->stype != OPDOCK_DENSE && !binding_may_try_index32(binding, view);
    }
    plan->index_dtype = wide ? OPDOCK_INT64 : OPDOCK_INT32;
    plan->plain = plan->device_type == OPDOCK_CPU && !plan->falls_back &&
                  !(wide && has_narrow_input) &&
                  !(binding->input_flags & (OPDOCK_ARG_MUTATED | OPDOCK_ARG_GRAPH));
    plan->isa = kernel->isa < binding->host->isa ? kernel->isa : binding->host->isa;
    plan->kernel = kernel;
}

OpdockStatus plan_make(Plan *plan, const OpdockBinding *binding, const MXTensor *const *inputs,
                       const OpdockInvocation *invocation, Resource *resource) {
    const bool fallback_allowed = invocation->flags & OPDOCK_ALLOW_FALLBACK;
    const OpdockOpDef *op = &binding->op;
    OpdockError *error = &resource->error;
    OpdockStorage preferred = OPDOCK_DENSE;
    const OpdockKernelDef *kernel = NULL;
    plan->kernel = NULL;
    plan->named_type = invocation->device_type;
    plan->named_id = invocation->device_id;
    OPDOCK_TRY(outline_inputs(plan, op, inputs, error));
    OPDOCK_TRY(dispatch_check_inputs(plan, binding, fallback_allowed, error));
    OPDOCK_TRY(infer(plan, op, &preferred, resource));
    OPDOCK_TRY(dispatch(plan, binding, fallback_allowed, preferred, &kernel, error));
    OPDOCK_TRY(check_outputs(plan, op, OPDOCK_INVALID, error));
    settle(plan, binding, inputs, kernel);
    return OPDOCK_OK;
}
