#include "trial.h"

#include "terms.h"

enum { SMALL_DRAFTS = 64, OTHER_DRAFTS = 96 };

OpdockDeviceType trial_device(const OpdockOpDef *op) {
    OpdockDeviceType device = 0;
    for (uint32_t k = 0; k < op->kernels_count && device != OPDOCK_CPU; k++) {
        device = OPDOCK_AT(op, kernels, k)->device_type;
    }
    return device;
}

static OpdockStatus outline_inputs(OpdockHost *host, const Draft *draft, OpdockTensor **inputs,
                                   OpdockError *error) {
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        DraftTensor input = draft->inputs[i];
        const bool is_known = input.stype != OPDOCK_DENSE && input.nnz != OPDOCK_UNKNOWN;
        const MXTensor like = {.struct_size = sizeof like,
                               .ndim = input.ndim,
                               .shape = input.shape,
                               .count = is_known ? draft_count(&input) : OPDOCK_UNKNOWN,
                               .dtype = input.dtype,
                               .stype = input.stype,
                               .device_type = trial_device(draft->sample->op)};
        OPDOCK_TRY(input.dtype ? opdock_tensor_outline(host, &like, &inputs[i], error) : OPDOCK_OK);
    }
    return OPDOCK_OK;
}

OpdockStatus trial_steps(const Examiner *examiner, const Draft *draft, OpdockSizeStep step,
                         void *context, OpdockError *error) {
    OpdockBinding *binding = NULL;
    OPDOCK_TRY(draft_bind(draft, examiner->plugin, &binding, error));
    OpdockTensor *inputs[OPDOCK_MAX_ARGS] = {0};
    const OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                         .inputs = inputs,
                                         .num_inputs = draft->num_inputs,
                                         .device_type = trial_device(examiner->op)};
    const OpdockStatus status =
        outline_inputs(examiner->host, draft, inputs, error)
            ?: opdock_infer_sizes(binding, &invocation, step, context, error);
    release_tensors(inputs);
    opdock_binding_release(binding);
    return status;
}

typedef struct Inspection {
    const Draft *draft;
    bool strays;
} Inspection;

static bool keeps_bound(const DraftTensor *input, double bound, int64_t flags) {
    const Bounds bounds = draft_bounds(input);
    const bool is_open = flags & OPDOCK_BOUND_OPEN;
    if (!(flags & OPDOCK_BOUND_UPPER)) {
        return is_open ? bounds.low > bound : bounds.low >= bound;
    }
    return !dtype_is_whole(input->dtype) ? bounds.high <= bound
           : is_open                     ? bounds.high - 1 < bound
                                         : bounds.high - 1 <= bound;
}

/* Each token is the size itself. */
static int64_t inspect_step(void *context, int32_t operation, int64_t a, int64_t b, int64_t c) {
    Inspection *inspection = context;
    const DraftTensor *inputs = inspection->draft->inputs;
    if (operation == OPDOCK_STEP_BOUND && !inputs[a].is_graph && draft_count(&inputs[a])) {
        inspection->strays |=
            !keeps_bound(&inputs[a], c & OPDOCK_BOUND_REAL ? real_of_bits(b) : (double)b, c);
    }
    return operation == OPDOCK_STEP_NUMBER      ? a
           : operation == OPDOCK_STEP_INPUT     ? inputs[a].shape[b]
           : operation == OPDOCK_STEP_INPUT_NNZ ? inputs[a].nnz
           : operation == OPDOCK_STEP_ATTR      ? b
                                                : size_arithmetic(operation, a, b);
}

OpdockStatus trial_draft(const Examiner *examiner, const Draft *draft, OpdockError *error) {
    Inspection inspection = {.draft = draft};
    OPDOCK_TRY(trial_steps(examiner, draft, inspect_step, &inspection, error));
    return inspection.strays ? io_malformed(error, "no values fit an input's interval") : OPDOCK_OK;
}

/* The small drafts are the very ones that the checker tries a sample with. */
bool trial_line(const Examiner *examiner, const char *line) {
    static const Sizing others[] = {SIZES_EMPTY, SIZES_ONES, SIZES_WIDE, SIZES_EMPTY, SIZES_LARGE};
    SCOPED(samples_free) Samples samples = {0};
    OpdockError error;
    Random random = {0};
    Draft draft;
    /* A line of no inputs and no attributes is blank, and so no sample. */
    bool passes = samples_add(&samples, examiner->op, line, &error) == OPDOCK_OK && samples.count;
    for (int i = 0; passes && i < SMALL_DRAFTS + OTHER_DRAFTS; i++) {
        const Recipe recipe = {.sizing =
                                   i < SMALL_DRAFTS ? SIZES_SMALL : others[i % COUNT_OF(others)]};
        passes =
            draft_from_sample(&draft, samples.lines[0], recipe, &random, &error) == OPDOCK_OK &&
            trial_draft(examiner, &draft, &error) == OPDOCK_OK;
    }
    return passes;
}
