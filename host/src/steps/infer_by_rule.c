#include "infer_by_rule.h"

#include "plugin/attrs.h"
#include "rule/walk.h"

static RuleCall rule_call(const Frame *frame) {
    const OpdockBinding *binding = frame->binding;
    return (RuleCall){binding->rule, &binding->op, binding->rule_attrs, .inputs = frame->inputs};
}

/* ---- Suggesting another attribute ---------------------------------------------------------- */

/* Gives an attribute's value number `n` as text: a bool, a choice, or an axis. Returns false if
 * there is no such value. */
static bool spell_value(const OpdockAttrDef *attr, int32_t n, const char **text, int *length) {
    if (attr->type == OPDOCK_ATTR_INT) {
        *text = &"01234567"[n % OPDOCK_MAX_RANK];
        *length = 1;
        return n < OPDOCK_MAX_RANK;
    }
    *text = attr->type == OPDOCK_ATTR_BOOL ? "false|true" : attr->choices;
    for (; *text && n > 0; n--) {
        *text = strchr(*text, '|');
        *text = *text ? *text + 1 : NULL;
    }
    *length = *text ? (int)strcspn(*text, "|") : 0;
    return *text;
}

/* If another value of one attribute that chose the case would suit the inputs, this says so. */
static void suggest_attr(RuleCall call, uint64_t chosen_by, OpdockError *error) {
    RuleAttr attrs[OPDOCK_MAX_ARGS];
    const RuleAttr *given = call.attrs;
    call.attrs = memcpy(attrs, given, call.op->attrs_count * sizeof *attrs);
    for (uint32_t i = 0; i < call.op->attrs_count; i++) {
        const OpdockAttrDef *attr = &call.op->attrs[i];
        const char *text = NULL;
        int length = 0;
        for (int32_t n = 0; chosen_by >> i & 1 && spell_value(attr, n, &text, &length); n++) {
            attrs[i] = (RuleAttr){true, .number = n};
            if (attr_is_in_range(attr, n) &&
                rule_walk(&call, NULL, &(RuleTrail){0}, NULL) == OPDOCK_OK) {
                error_append(error, " (did you mean %s=%.*s?)", attr->name, length, text);
                return;
            }
        }
        attrs[i] = given[i];
    }
}

/* ---- Inference ----------------------------------------------------------------------------- */

static MXTensor promised_shape(const Promise *promise, int64_t *shape) {
    for (int32_t d = 0; d < promise->ndim; d++) {
        shape[d] = promise->sizes[d].exactly;
    }
    return (MXTensor){.ndim = promise->ndim, .shape = shape};
}

static OpdockStatus refuse_hook(Frame *frame, uint32_t i, const char *hook) {
    const MXTensor *output = &frame->plan.outputs[i].view;
    const char *name = frame->binding->op.outputs[i].name;
    int64_t shape[OPDOCK_MAX_RANK];
    const MXTensor promised = promised_shape(&frame->plan.promises[i], shape);
    return FAIL_BECAUSE(&frame->resource.error, OPDOCK_BAD_PLUGIN,
                        CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = name),
                        "%s says that output '%s' is %s, but the shape rule says %s: \"%s\"", hook,
                        name, shape_text(output).text, shape_text(&promised).text,
                        frame->binding->op.shapes);
}

/* inferShape has run. Whichever of the two knows a size gives it. */
static OpdockStatus merge_with_hook(Frame *frame, uint32_t i) {
    const MXTensor *output = &frame->plan.outputs[i].view;
    Promise *promise = &frame->plan.promises[i];
    bool agrees = output->ndim == promise->ndim;
    for (int32_t d = 0; agrees && d < promise->ndim; d++) {
        agrees = output->shape[d] == OPDOCK_UNKNOWN || keeps_promise(output->shape[d], promise, d);
    }
    if (!agrees) {
        return refuse_hook(frame, i, "inferShape");
    }
    for (int32_t d = 0; d < promise->ndim; d++) {
        if (output->shape[d] != OPDOCK_UNKNOWN) {
            promise->sizes[d].exactly = output->shape[d];
        }
    }
    return OPDOCK_OK;
}

/* A plan is reused for inputs with the same count of values. That tells nothing of the nnz of a
 * row_sparse input whose rows are empty, so then no later input may match the plan. */
static void limit_reuse(Plan *plan, uint32_t num_inputs, uint64_t counted) {
    for (uint32_t i = 0; i < num_inputs; i++) {
        const MXTensor *input = &plan->inputs[i].view;
        if (counted >> i & 1 && input->stype == OPDOCK_ROW_SPARSE && count_values(input, 1) == 0) {
            plan->inputs[i].type_key = UINT64_MAX;
        }
    }
}

OpdockStatus infer_by_rule(Frame *frame) {
    RuleCall call = rule_call(frame);
    Plan *plan = &frame->plan;
    call.limits = plan->limits;
    RuleTrail trail;
    const OpdockStatus status = rule_walk(&call, plan->promises, &trail, &frame->resource.error);
    if (status == OPDOCK_INVALID && trail.chosen_by) {
        suggest_attr(rule_call(frame), trail.chosen_by, &frame->resource.error);
    }
    OPDOCK_TRY(status);
    limit_reuse(plan, call.op->inputs_count, trail.counted);
    for (uint32_t i = 0; i < call.op->outputs_count; i++) {
        OPDOCK_TRY(call.op->inferShape ? merge_with_hook(frame, i) : OPDOCK_OK);
        plan->outputs[i].view.ndim =
            promised_shape(&plan->promises[i], plan->outputs[i].shape).ndim;
    }
    return OPDOCK_OK;
}

OpdockStatus check_shapes_stand(Frame *frame) {
    for (uint32_t i = 0; i < frame->binding->op.outputs_count; i++) {
        const MXTensor *output = &frame->plan.outputs[i].view;
        const Promise *promise = &frame->plan.promises[i];
        bool stands = output->ndim == promise->ndim;
        for (int32_t d = 0; stands && d < output->ndim; d++) {
            stands = output->shape[d] == promise->sizes[d].exactly;
        }
        OPDOCK_TRY(stands ? OPDOCK_OK : refuse_hook(frame, i, "inferType or inferSType"));
    }
    return OPDOCK_OK;
}

static RuleCall picked_call(const Frame *frame) {
    RuleCall call = rule_call(frame);
    call.outputs = (const MXTensor *const *)frame->plan.output_views;
    call.falls_back = frame->plan.falls_back;
    return call;
}

OpdockStatus infer_nnz(Frame *frame) {
    const RuleCall call = picked_call(frame);
    bool has_sparse = false;
    for (uint32_t i = 0; i < call.op->outputs_count; i++) {
        has_sparse |= call.outputs[i]->stype != OPDOCK_DENSE;
    }
    return has_sparse
               ? rule_walk(&call, frame->plan.promises, &(RuleTrail){0}, &frame->resource.error)
               : OPDOCK_OK;
}

OpdockStatus tell_sizes(Frame *frame, OpdockSizeStep step, void *context) {
    RuleCall call = picked_call(frame);
    call.step = step;
    call.context = context;
    for (uint32_t i = 0; frame->binding->chose_rule && i < call.op->attrs_count; i++) {
        const uint32_t type = call.op->attrs[i].type;
        if (type == OPDOCK_ATTR_INT || type == OPDOCK_ATTR_INT_LIST) {
            (void)step(context, OPDOCK_STEP_CHOSEN_BY, i, 0, 0);
        }
    }
    return rule_walk(&call, NULL, &(RuleTrail){0}, &frame->resource.error);
}
