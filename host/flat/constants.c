/* A runtime that knows which arguments of a node are constant has their patterns prepared once, and
 * their values frozen. */
#include "call.h"
#include "pattern_cache.h"

/* Values that do not suit the pattern are left for the run to refuse. A lack of memory fails here,
 * since a kernel may add up unfrozen values in another order. */
static OpdockStatus freeze_values(const FlatCall *call, const OpdockArray *array,
                                  OpdockTensor **pattern, OpdockError *error) {
    FLAT_SCOPED OpdockTensor *values = NULL, *joined = NULL;
    OpdockTensor *frozen = NULL;
    OpdockError failure;
    OpdockStatus status = flat_wrap(flat_host(call->flat), array, NULL, &values, &failure);
    status = status ?: opdock_tensor_with_values(*pattern, values, &joined, &failure);
    status = status ?: opdock_tensor_freeze(joined, &frozen, &failure);
    if (status == OPDOCK_OK) {
        opdock_tensor_release(*pattern);
        *pattern = frozen;
    }
    return status == OPDOCK_NO_MEMORY
               ? FLAT_FAIL(error, status, "%s: out of memory for its constants", call->label)
               : OPDOCK_OK;
}

static OpdockStatus prepare_input(const FlatCall *call, const FlatWord *word,
                                  const OpdockArray *constants, OpdockTensor **pattern,
                                  OpdockError *error) {
    const OpdockArray *arrays = constants + word->first + flat_has_values(word);
    const uint32_t count = flat_pattern_arrays(word);
    bool is_constant = word->form == FORM_SPARSE || word->form == FORM_GRAPH;
    for (uint32_t i = 0; i < count; i++) {
        is_constant &= arrays[i].dtype != 0;
    }
    if (!is_constant) {
        return OPDOCK_OK;
    }
    FlatIndices indices;
    OPDOCK_TRY(flat_check_shapes(arrays, count, error));
    OPDOCK_TRY(flat_indices_read(word, arrays, flat_device_of(arrays), &indices, error));
    return flat_pattern_find(call->flat, &indices, &(FlatRun){0}, pattern, error);
}

OpdockStatus flat_prepare_constants(const FlatCall *call, const OpdockArray *constants,
                                    OpdockTensor **patterns, OpdockError *error) {
    const FlatName *name = &call->name;
    for (uint32_t i = 0; i < name->num_inputs; i++) {
        OPDOCK_TRY(FLAT_WITHIN(
            prepare_input(call, &name->inputs[i], constants, &patterns[i], error), error,
            "%s.%s: input '%s': ", name->plugin, name->op, OPDOCK_AT(call->op, inputs, i)->name));
        const OpdockArray *values = &constants[name->inputs[i].first];
        if (patterns[i] && flat_has_values(&name->inputs[i]) && values->dtype &&
            opdock_tensor_view(patterns[i])->device_type == OPDOCK_CPU &&
            !(OPDOCK_AT(call->op, inputs, i)->flags & (OPDOCK_ARG_MUTATED | OPDOCK_ARG_GRAPH))) {
            OPDOCK_TRY(freeze_values(call, values, &patterns[i], error));
        }
    }
    return OPDOCK_OK;
}
