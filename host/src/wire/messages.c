#include "messages.h"

const char *hook_name(Hook hook) {
    static const char *const names[] = {"inferShape", "inferType", "inferSType", "createOpState",
                                        "forward",    "backward",  "tangent",    "curvature"};
    return names[hook];
}

const MXTensor *call_tensor(const OpdockCall *call, uint32_t role, uint32_t index) {
    const struct {
        const MXTensor *const *tensors;
        uint32_t count;
    } lists[] = {
        [ROLE_INPUT] = {call->inputs, call->num_inputs},
        [ROLE_OUTPUT] = {(const MXTensor *const *)call->outputs, call->num_outputs},
        [ROLE_OUTPUT_GRAD] = {call->output_grads, call->num_outputs},
        [ROLE_INPUT_GRAD] = {(const MXTensor *const *)call->input_grads, call->num_inputs},
        [ROLE_INPUT_TANGENT] = {call->input_tangents, call->num_inputs},
        [ROLE_OUTPUT_TANGENT] = {(const MXTensor *const *)call->output_tangents, call->num_outputs},
    };
    return role < NUM_ROLES && lists[role].tensors && index < lists[role].count
               ? lists[role].tensors[index]
               : NULL;
}

void wire_loading(Wire *wire, Loading *loading) {
    WIRE_TEXT(wire, loading->path);
    WIRE_TEXT(wire, loading->adapter_folder);
    WIRE(wire, loading->memory_limit);
}

void wire_run(Wire *wire, Run *run) {
    WIRE(wire, run->binding);
    WIRE(wire, run->hook);
    WIRE(wire, run->isa);
    WIRE(wire, run->dtype);
    WIRE(wire, run->kernel);
    WIRE(wire, run->index_dtype);
    WIRE(wire, run->threads);
    WIRE(wire, run->random_key);
    WIRE(wire, run->float_mode);
}

static void wire_shape(Wire *wire, int64_t shape[OPDOCK_MAX_RANK]) {
    for (int d = 0; d < OPDOCK_MAX_RANK; d++) {
        WIRE(wire, shape[d]);
    }
}

void wire_outline(Wire *wire, Outline *outline) {
    MXTensor *view = &outline->view;
    if (wire->reads) {
        *view = (MXTensor){.struct_size = sizeof *view, .shape = outline->shape};
    }
    WIRE(wire, view->ndim);
    WIRE(wire, view->count);
    WIRE(wire, view->dtype);
    WIRE(wire, view->stype);
    WIRE(wire, view->device_type);
    WIRE(wire, view->device_id);
    wire_shape(wire, outline->shape);
}

static void wire_place(Wire *wire, Place *place) {
    WIRE(wire, place->segment);
    WIRE(wire, place->offset);
}

void wire_argument(Wire *wire, Argument *argument) {
    WIRE(wire, argument->role);
    if (argument->role == NUM_ROLES) {
        return;
    }
    WIRE(wire, argument->index);
    WIRE(wire, argument->flags);
    wire_outline(wire, &argument->outline);
    wire_place(wire, &argument->values);
    WIRE(wire, argument->frozen);
    WIRE(wire, argument->pattern);
    if (argument->flags & ARGUMENT_BRINGS_PATTERN) {
        WIRE(wire, argument->nnz);
        for (int i = 0; i < NUM_INDEX_ARRAYS; i++) {
            wire_place(wire, &argument->arrays[i]);
        }
    }
}

void wire_ask(Wire *wire, Ask *ask) {
    WIRE_WITH(wire, ask->service, wire_count(wire, ask->service, SERVICE_SHARE_PATTERN));
    WIRE(wire, ask->result);
    wire_shape(wire, ask->shape);
    WIRE(wire, ask->nnz);
    WIRE(wire, ask->role);
    WIRE(wire, ask->index);
}

void wire_grant(Wire *wire, Grant *grant) {
    WIRE(wire, grant->status);
    wire_place(wire, &grant->values);
    wire_place(wire, &grant->indptr);
    wire_place(wire, &grant->indices);
}

static void wire_flags(Wire *wire, uint32_t *count, uint32_t *flags) {
    *count = wire_count(wire, *count, OPDOCK_MAX_ARGS);
    for (uint32_t i = 0; i < *count; i++) {
        WIRE(wire, flags[i]);
    }
}

void wire_setup(Wire *wire, OpdockSetup *setup, bool chose_rule) {
    wire_flags(wire, &setup->num_inputs, setup->input_flags);
    wire_flags(wire, &setup->num_outputs, setup->output_flags);
    WIRE_TEXT(wire, setup->linear);
    WIRE(wire, setup->hints);
    if (wire_int(wire, chose_rule)) {
        WIRE_TEXT(wire, setup->shapes);
    }
}

void wire_error(Wire *wire, OpdockError *error) {
    Cause cause = {.kind = OPDOCK_CAUSE_NONE};
    OpdockStatus code = wire->reads ? OPDOCK_OK : error->code;
    const char *message = wire_text(wire, error->message);
    if (!wire->reads) {
        (void)cause_load(error, &cause);
    }
    WIRE(wire, code);
    WIRE(wire, cause.kind);
    WIRE_TEXT(wire, cause.argument);
    if (wire->reads) {
        /* A worker has only causes whose facts are names. */
        wire->broken |= !message || code <= OPDOCK_OK || code > OPDOCK_INTERRUPTED ||
                        cause.kind < OPDOCK_CAUSE_NONE || cause.kind > OPDOCK_CAUSE_CACHE_SIZE;
        error_set(error, code, "%s", message ?: "");
        error_set_cause(error, cause.kind ? &cause : NULL);
    }
}
