#include "experiment.h"

#include <fenv.h>

#include "samples/terms.h"
#include "samples/vary.h"

double *new_numbers(Journal *journal, int64_t count) {
    double *numbers = calloc((size_t)count + 1, sizeof *numbers);
    if (!numbers) {
        give_up(journal, "out of memory");
    }
    return numbers;
}

static bool is_real(OpdockDType dtype) {
    return dtype_kind(dtype) == KIND_FLOAT || dtype_kind(dtype) == KIND_BFLOAT;
}

static bool has_real_values(const DraftTensor *input) {
    return is_real(input->dtype) && !input->is_graph;
}

/* ---- Domains ------------------------------------------------------------------------------- */

#define NOT_A_CONSTANT INT64_MIN

/* Widens derived bounds to a declared end that is closed or infinite. */
static int64_t note_bound(void *context, int32_t operation, int64_t a, int64_t b, int64_t c) {
    if (operation == OPDOCK_STEP_BOUND && (c & OPDOCK_BOUND_REAL || b != NOT_A_CONSTANT)) {
        Bounds *domain = &((Experiment *)context)->domains[a];
        const double end = c & OPDOCK_BOUND_REAL ? real_of_bits(b) : (double)b;
        if (isinf(end) || !(c & OPDOCK_BOUND_OPEN)) {
            *(c & OPDOCK_BOUND_UPPER ? &domain->high : &domain->low) = end;
        }
    }
    return operation == OPDOCK_STEP_NUMBER ? a : NOT_A_CONSTANT;
}

static void find_domains(Experiment *e) {
    for (uint32_t i = 0; i < e->draft.num_inputs; i++) {
        const DraftTensor *input = &e->draft.inputs[i];
        const Bounds bounds = draft_bounds(input);
        e->domains[i] = isnan(input->low)
                            ? (Bounds){-INFINITY, INFINITY}
                            : (Bounds){bounds.low, nextafter(bounds.high, bounds.low)};
    }
    if (e->original->op->declaration && !e->original->op->samples) {
        const OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                             .inputs = e->call.inputs,
                                             .num_inputs = e->draft.num_inputs};
        REQUIRE(e->original->journal, opdock_infer_sizes, e->call.binding, &invocation, note_bound,
                e);
    }
}

bool has_neutral_attr(const Call *call) {
    const Draft *draft = call->draft;
    for (uint32_t i = 0; i < call->op->attrs_count; i++) {
        const OpdockAttrDef *attr = OPDOCK_AT(call->op, attrs, i);
        const char *given = NULL;
        for (const char *at = draft->attrs; at < draft->attrs + draft->attr_bytes;
             at += strlen(at) + 1) {
            given = has_name(at, attr->name) ? strchr(at, '=') + 1 : given;
        }
        const double value = strtod(given ?: attr->default_value ?: "nan", NULL);
        if (attr->type == OPDOCK_ATTR_FLOAT && (value == 0 || (given && value == 1))) {
            return true;
        }
    }
    return false;
}

/* ---- Experiments --------------------------------------------------------------------------- */

static OpdockTensor *zeros_as(const Call *call, const OpdockTensor *like, OpdockDType dtype) {
    MXTensor outline = *opdock_tensor_view(like);
    OpdockTensor *values = NULL;
    outline.dtype = dtype;
    REQUIRE(call->journal, new_values, call->rig->host, &outline, &values);
    return with_pattern_of(call, like, values);
}

OpdockTensor *zeros_like(const Call *call, const OpdockTensor *like) {
    return zeros_as(call, like, opdock_tensor_view(like)->dtype);
}

static void load_values(Experiment *e, OpdockTensor *const *inputs) {
    for (uint32_t input = 0; input < e->draft.num_inputs; input++) {
        if (!inputs[input]) {
            continue;
        }
        const MXTensor *view = opdock_tensor_view(inputs[input]);
        EACH_VALUE_OF(e, input, i) {
            e->drawn[i] = opdock_value(view, i - e->starts[input]);
        }
    }
    experiment_reset(e);
}

static void copy_inputs(Experiment *e) {
    for (uint32_t i = 0; i < e->draft.num_inputs; i++) {
        const DraftTensor *input = &e->draft.inputs[i];
        if (input->dtype && !input->is_graph) {
            const MXTensor *from = opdock_tensor_view(e->original->inputs[i]);
            opdock_tensor_release(e->call.inputs[i]);
            e->call.inputs[i] = zeros_as(e->original, e->original->inputs[i], input->dtype);
            if (from->dtype == input->dtype) {
                memcpy(opdock_tensor_view(e->call.inputs[i])->data, from->data,
                       (size_t)value_bytes(from));
            }
        }
    }
}

static void note_dtype(Experiment *e, OpdockDType dtype) {
    if (dtype_epsilon(dtype) > e->epsilon) {
        e->epsilon = dtype_epsilon(dtype);
        e->dtype = dtype;
    }
}

static bool takes_dtype(const OpdockOpDef *op, uint32_t input, OpdockDType dtype) {
    bool takes = false;
    for (uint32_t k = 0; k < op->kernels_count && !takes; k++) {
        const Offer offer = kernel_offer(OPDOCK_AT(op, kernels, k), OPDOCK_INPUT, input);
        takes = offers_dtype(&offer, dtype) && is_declared_offer(op, &offer);
    }
    return takes;
}

bool experiment_open(Experiment *e, const Call *original, OpdockDType dtype) {
    *e = (Experiment){.draft = *original->draft,
                      .original = original,
                      .findings_before = original->journal->num_findings};
    bool has_dtype = !dtype;
    for (uint32_t i = 0; i < e->draft.num_inputs; i++) {
        DraftTensor *input = &e->draft.inputs[i];
        if (has_real_values(input)) {
            input->dtype = dtype && takes_dtype(original->rig->op, i, dtype) ? dtype : input->dtype;
            has_dtype |= input->dtype == dtype;
            e->count += opdock_tensor_view(original->inputs[i])->count;
            note_dtype(e, input->dtype);
        }
        e->starts[i + 1] = e->count;
    }
    OpdockError error;
    if (!e->count || !has_dtype ||
        call_open_twin(&e->call, original->rig, &e->draft, original, &error)) {
        return false;
    }
    for (uint32_t i = 0; i < original->op->outputs_count; i++) {
        note_dtype(e, opdock_tensor_view(e->call.inferred[i])->dtype);
    }
    e->x = new_numbers(original->journal, e->count);
    e->drawn = new_numbers(original->journal, e->count);
    copy_inputs(e);
    load_values(e, original->inputs);
    find_domains(e);
    return true;
}

static void name_call(const Call *call) {
    draft_describe(call->draft, call->journal->call, sizeof call->journal->call);
    SET_TEXT(call->journal->kernel_name, "%s", call_kernel(call)->name);
}

void experiment_close(Experiment *e) {
    if (e->has_run && e->original->journal->num_findings == e->findings_before) {
        name_call(e->original);
    }
    call_close(&e->call);
    free(e->x);
    free(e->drawn);
    e->x = e->drawn = NULL;
}

bool has_only_halves(const Call *call) {
    bool has_halves = false;
    for (uint32_t i = 0; i < call->draft->num_inputs; i++) {
        has_halves |= has_real_values(&call->draft->inputs[i]) &&
                      dtype_epsilon(call->draft->inputs[i].dtype) > 0x1p-23;
    }
    for (int wide = 0; has_halves && wide < 2 && !(call->op->flags & OPDOCK_OP_RANDOM); wide++) {
        SCOPED(experiment_close) Experiment e;
        has_halves = !experiment_open(&e, call, wide ? OPDOCK_FLOAT64 : OPDOCK_FLOAT32) ||
                     e.epsilon > 0x1p-23;
    }
    return has_halves;
}

void experiment_reset(Experiment *e) {
    memcpy(e->x, e->drawn, (size_t)e->count * sizeof *e->x);
}

void experiment_redraw(Experiment *e, Random *random) {
    for (uint32_t i = 0; i < e->draft.num_inputs; i++) {
        if (e->call.inputs[i]) {
            draw_values(&e->draft, i, opdock_tensor_view(e->call.inputs[i]), random);
        }
    }
    load_values(e, e->call.inputs);
}

static double store_within(const MXTensor *view, int64_t i, double value, Bounds domain) {
    if (isfinite(value)) {
        value = value < domain.low ? domain.low : value > domain.high ? domain.high : value;
    }
    opdock_set_value(view, i, value);
    const double stored = opdock_value(view, i);
    if (isfinite(value) && (stored < domain.low || stored > domain.high)) {
        opdock_set_value(view, i,
                         stored + copysign(stored * dtype_epsilon(view->dtype), value - stored));
        return opdock_value(view, i);
    }
    return stored;
}

void experiment_store(Experiment *e) {
    if (!e->has_run) {
        e->has_run = true;
        name_call(&e->call);
    }
    for (uint32_t input = 0; input < e->draft.num_inputs; input++) {
        if (!e->call.inputs[input]) {
            continue;
        }
        const MXTensor *view = opdock_tensor_view(e->call.inputs[input]);
        EACH_VALUE_OF(e, input, i) {
            e->x[i] = store_within(view, i - e->starts[input], e->x[i], e->domains[input]);
        }
    }
}

/* ---- Readings ------------------------------------------------------------------------------ */

double short_weight(uint32_t output, int64_t i) {
    return (double)(int)(loss_weight(output, i) * 128) / 128;
}

/* A whole number may be an index, which must stay one. */
static void blur(const MXTensor *view, Method method) {
    const double epsilon = dtype_epsilon(method.blur);
    const double least = method.blur == OPDOCK_FLOAT16 ? 0x1p-14 : 0;
    for (int64_t i = 0; is_real(view->dtype) && i < view->count; i++) {
        const double value = opdock_value(view, i);
        const double error = (fabs(value) + least) * epsilon * (2 * random_unit(method.random) - 1);
        opdock_set_value(view, i, value == floor(value) ? value : value + error);
    }
}

void make_weights(const Call *call, const Outcome *outcome, Method method, OpdockTensor **weights) {
    for (uint32_t k = 0; k < call->op->outputs_count; k++) {
        if (!counts_in_loss(call, k)) {
            continue;
        }
        weights[k] = zeros_like(call, outcome->outputs[k]);
        const MXTensor *view = opdock_tensor_view(weights[k]);
        for (int64_t i = 0; i < view->count; i++) {
            const double weight = short_weight(k, i);
            set_value(view, i,
                      method.positive_weights ? 1 + floor(16 * fabs(weight)) / 128 : weight, 0);
        }
        if (method.blur) {
            blur(view, method);
        }
    }
}

static void go_backward(const Call *call, Method method, Reading *reading) {
    uint8_t wanted[OPDOCK_MAX_ARGS] = {0};
    if (!want_all_gradients(call, wanted)) {
        return;
    }
    for (uint32_t k = 0; method.blur && k < call->op->outputs_count; k++) {
        blur(opdock_tensor_view(reading->outcome.outputs[k]), method);
    }
    OpdockTensor *weights[OPDOCK_MAX_ARGS] = {0};
    prepare_hooks(call, &(Trial){.memory = method.memory});
    make_weights(call, &reading->outcome, method, weights);
    (void)feclearexcept(FE_ALL_EXCEPT);
    call_backward(&reading->outcome, weights, wanted);
    reading->exceptions |= fetestexcept(FE_ALL_EXCEPT);
    release_tensors(weights);
    allocator.plan = (MemoryPlan){0};
}

static void add_result(Reading *reading, Role role, uint32_t place, const OpdockTensor *tensor) {
    if (tensor) {
        const MXTensor *view = opdock_tensor_view(tensor);
        reading->results[reading->num_results++] =
            (Result){role, place, view, reading->count, reading->count + view->count};
        reading->count += view->count;
    }
}

static void read_results(const Call *call, Reading *reading) {
    const Outcome *outcome = &reading->outcome;
    for (uint32_t i = 0; i < call->op->outputs_count; i++) {
        const bool is_saved = OPDOCK_AT(call->op, outputs, i)->flags & OPDOCK_ARG_SAVED;
        add_result(reading, is_saved ? ROLE_SAVED : ROLE_OUTPUT, i, outcome->outputs[i]);
    }
    for (uint32_t i = 0; i < call->draft->num_inputs; i++) {
        if (input_flags(call->op, i) & OPDOCK_ARG_MUTATED) {
            add_result(reading, ROLE_MUTATED, i, outcome->inputs[i]);
        }
    }
    for (uint32_t i = 0; i < call->draft->num_inputs; i++) {
        add_result(reading, ROLE_GRADIENT, i, outcome->gradients[i]);
    }
    reading->y = new_numbers(call->journal, reading->count);
    EACH_RESULT(reading, result) {
        const bool is_complex = dtype_kind(result->view->dtype) == KIND_COMPLEX;
        for (int64_t i = 0; i < result->view->count; i++) {
            reading->y[result->start + i] =
                is_complex ? real_value(result->view, i) : opdock_value(result->view, i);
        }
    }
}

bool take_reading(Experiment *e, Method method, Reading *reading) {
    const Call *call = &e->call;
    Outcome *outcome = &reading->outcome;
    reading_release(reading);
    if (call->journal->num_findings > e->findings_before) {
        return false;
    }
    experiment_store(e);
    (void)feclearexcept(FE_ALL_EXCEPT);
    run(call, &(Trial){.memory = method.memory, .forward_only = true}, outcome);
    reading->exceptions = fetestexcept(FE_ALL_EXCEPT);
    if (method.with_backward && outcome->status == OPDOCK_OK) {
        go_backward(call, method, reading);
    }
    if (outcome->status == OPDOCK_BAD_PLUGIN) {
        report(call->journal,
               blamed_check(call->journal, check_for_complaint(&outcome->error, CHECK_CONTRACT)),
               "%s", outcome->error.message);
    }
    reading->is_valid = outcome->status == OPDOCK_OK;
    if (reading->is_valid) {
        read_results(call, reading);
    }
    return reading->is_valid;
}

void reading_release(Reading *reading) {
    outcome_release(&reading->outcome);
    free(reading->y);
    reading->y = NULL;
    reading->is_valid = false;
    reading->count = reading->num_results = 0;
}

bool take_reading_like(Experiment *e, Method method, const Reading *model, Reading *reading) {
    bool is_alike = take_reading(e, method, reading) &&
                    reading->num_results <= model->num_results &&
                    (!method.with_backward || reading->num_results == model->num_results);
    for (int i = 0; is_alike && i < reading->num_results; i++) {
        MXTensor view = *reading->results[i].view;
        view.dtype = model->results[i].view->dtype;
        is_alike = same_structure(&view, model->results[i].view);
    }
    return is_alike;
}

const Result *gradient_of(const Reading *reading, uint32_t input) {
    EACH_RESULT(reading, result) {
        if (result->role == ROLE_GRADIENT && result->place == input) {
            return result;
        }
    }
    return NULL;
}

double largest_of(const Reading *reading, const Result *result) {
    double largest = 0;
    for (int64_t j = result->start; j < result->end; j++) {
        const double size = fabs(reading->y[j]);
        largest = size > largest && isfinite(size) ? size : largest;
    }
    return largest;
}

Phrase result_name(const Experiment *e, const Result *result) {
    if (result->role == ROLE_OUTPUT || result->role == ROLE_SAVED) {
        return phrase("%s", OPDOCK_AT(e->call.op, outputs, result->place)->name);
    }
    return phrase("%s%s", result->role == ROLE_GRADIENT ? "the gradient of " : "",
                  input_name(&e->call, result->place));
}

Finding *report_reading(const Experiment *e, const Reading *reading, int64_t j, Check check,
                        const char *expected) {
    const Result *result = reading->results;
    while (j >= result->end) {
        result++;
    }
    name_call(&e->call); /* Another experiment may have run since this one began. */
    return report_value(e->call.journal, check, result_name(e, result).text, result->view,
                        j - result->start, expected,
                        isnan(reading->y[j]) ? "nan" : phrase("%.6g", reading->y[j]).text);
}
