#include "workload.h"

#include <stdlib.h>

#include "check/harness/plan.h"
#include "samples/derive.h"
#include "samples/draw.h"
#include "samples/values.h"

typedef struct WholeJob {
    StressJob job;
    bool is_strided, is_frozen; /* its dense and its sparse inputs, where they may be */
    bool has_tangents;
    Draft draft;
    Sample sample; /* of these two, a draft needs only the operator's name */
    OpdockOpDef op;
} WholeJob;

static const WholeJob *whole_of(const StressJob *job) {
    return (const WholeJob *)job;
}

static const Draft *draft_of(const StressJob *job) {
    return &whole_of(job)->draft;
}

/* ---- Calls --------------------------------------------------------------------------------- */

void release_all(OpdockTensor **tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        opdock_tensor_release(tensors[i]);
        tensors[i] = NULL;
    }
}

OpdockStatus bind_job(const StressJob *job, OpdockPlugin *plugin, OpdockBinding **binding,
                      OpdockError *error) {
    return draft_bind(draft_of(job), plugin, binding, error);
}

static void release_owner(void *tensor) {
    opdock_tensor_release(tensor);
}

/* Reads the same memory in column-major order, with the first axis reversed. */
static OpdockStatus make_strided(OpdockHost *host, OpdockTensor **tensor, OpdockError *error) {
    const MXTensor *view = opdock_tensor_view(*tensor);
    const int64_t width = OPDOCK_DTYPE_BYTES(view->dtype);
    int64_t strides[OPDOCK_MAX_RANK] = {width};
    for (int32_t axis = 1; axis < view->ndim; axis++) {
        strides[axis] = strides[axis - 1] * view->shape[axis - 1];
    }
    strides[0] = -width;
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = view->ndim,
                               .shape = view->shape,
                               .strides = strides,
                               .data = (char *)view->data + (view->shape[0] - 1) * width,
                               .dtype = view->dtype,
                               .release = release_owner,
                               .owner = *tensor};
    OpdockTensor *strided = NULL;
    OPDOCK_TRY(opdock_tensor_wrap(host, &array, &strided, error));
    *tensor = strided;
    return OPDOCK_OK;
}

static OpdockStatus change_form(const WholeJob *whole, OpdockHost *host, OpdockTensor **input,
                                OpdockError *error) {
    const MXTensor *view = opdock_tensor_view(*input);
    if (whole->is_frozen && view->sparse && view->data) {
        OpdockTensor *frozen = NULL;
        OPDOCK_TRY(opdock_tensor_freeze(*input, &frozen, error));
        opdock_tensor_release(*input);
        *input = frozen;
        return OPDOCK_OK;
    }
    return whole->is_strided && !view->sparse && view->ndim && view->count &&
                   !dtype_is_whole(view->dtype)
               ? make_strided(host, input, error)
               : OPDOCK_OK;
}

OpdockStatus draw_inputs(const StressJob *job, OpdockHost *host, OpdockTensor **inputs,
                         OpdockError *error) {
    Random random = {(uint64_t)job->number};
    for (uint32_t i = 0; i < job->num_inputs; i++) {
        OPDOCK_TRY(draw_input(host, draft_of(job), i, &random, &inputs[i], error));
        OPDOCK_TRY(inputs[i] ? change_form(whole_of(job), host, &inputs[i], error) : OPDOCK_OK);
    }
    return OPDOCK_OK;
}

/* A sanitizer checks one long copy far faster than it checks the words one by one. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static uint64_t
digest_words(uint64_t digest, const uint64_t *words, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        digest = (digest ^ words[i]) * 0x9E3779B97F4A7C15U + 1;
        digest ^= digest >> 32;
    }
    return digest;
}

static uint64_t digest_bytes(uint64_t digest, const void *bytes, int64_t count) {
    uint64_t words[512];
    for (int64_t done = 0; bytes && done < count; done += sizeof words) {
        const int64_t length =
            count - done < (int64_t)sizeof words ? count - done : (int64_t)sizeof words;
        words[(length - 1) / 8] = 0;
        memcpy(words, (const char *)bytes + done, length);
        digest = digest_words(digest, words, (length + 7) / 8);
    }
    return digest;
}

static uint64_t digest_tensors(uint64_t digest, OpdockTensor *const *tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const MXTensor *view = tensors[i] ? opdock_tensor_view(tensors[i]) : &(MXTensor){0};
        digest = digest_bytes(digest, view->shape, view->ndim * (int64_t)sizeof *view->shape);
        digest = digest_bytes(digest, view->data, value_bytes(view));
        if (view->sparse) {
            const int64_t width = OPDOCK_DTYPE_BYTES(view->sparse->index_dtype);
            digest = digest_bytes(digest, view->sparse->indptr, (count_lines(view) + 1) * width);
            digest = digest_bytes(digest, view->sparse->indices, view->sparse->nnz * width);
        }
    }
    return digest;
}

typedef struct Tensors {
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    OpdockTensor *copies[OPDOCK_MAX_ARGS];
    OpdockTensor *outputs[OPDOCK_MAX_ARGS];
    OpdockTensor *output_grads[OPDOCK_MAX_ARGS];
    OpdockTensor *input_grads[OPDOCK_MAX_ARGS];
    OpdockTensor *output_tangents[OPDOCK_MAX_ARGS];
    OpdockTensor *curvatures[OPDOCK_MAX_ARGS];
    uint64_t steps; /* a digest of the shape rule's */
} Tensors;

static OpdockStatus copy_dense(OpdockHost *host, OpdockTensor *source, OpdockTensor **copy,
                               OpdockError *error) {
    OPDOCK_TRY(new_values(host, opdock_tensor_view(source), copy, error));
    return opdock_tensor_copy_values(source, *copy, error);
}

/* The jobs take turns at the forms of an output's gradient: the output itself, a dense copy for the
 * host to project, or none. */
static OpdockStatus choose_output_grads(const StressJob *job, const OpdockOpDef *op,
                                        Tensors *tensors, OpdockError *error) {
    for (uint32_t i = 0; i < op->outputs_count && job->number % 5 != 4; i++) {
        OpdockTensor *output = tensors->outputs[i];
        if (OPDOCK_AT(op, outputs, i)->flags & OPDOCK_ARG_SAVED ||
            dtype_is_whole(opdock_tensor_view(output)->dtype)) {
            continue;
        }
        if (job->number % 5 % 2) {
            OPDOCK_TRY(opdock_tensor_to_dense(output, &tensors->output_grads[i], error));
        } else {
            tensors->output_grads[i] = opdock_tensor_retain(output);
        }
    }
    return OPDOCK_OK;
}

static uint8_t choose_input_grad(const StressJob *job, const OpdockOpDef *op, uint32_t place) {
    const DraftTensor *input = &draft_of(job)->inputs[place];
    const uint32_t flags = input_flags(op, place);
    if (!input->dtype || dtype_is_whole(input->dtype) || !(flags & OPDOCK_ARG_DIFFERENTIABLE)) {
        return OPDOCK_GRAD_NONE;
    }
    return flags & OPDOCK_ARG_ROW_SPARSE_GRAD && input->stype == OPDOCK_DENSE && input->ndim > 1 &&
                   job->number % 3 == 1
               ? OPDOCK_GRAD_ROW_SPARSE
               : OPDOCK_GRAD_LIKE_INPUT;
}

static int64_t digest_step(void *digest, int32_t operation, int64_t a, int64_t b, int64_t c) {
    uint64_t *steps = digest;
    *steps = digest_words(*steps, (uint64_t[]){operation, a, b, c}, 4);
    return (int64_t)*steps;
}

/* Not every operator has these. One that wrongly says so gives another digest. */
static OpdockStatus unless_unsupported(OpdockStatus status) {
    return status == OPDOCK_UNSUPPORTED ? OPDOCK_OK : status;
}

/* Each input that has a gradient is its own tangent. */
static OpdockStatus run_tangents(OpdockBinding *binding, const OpdockInvocation *invocation,
                                 OpdockGradients gradients, Tensors *tensors, OpdockError *error) {
    OpdockTensor *along[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        along[i] = gradients.wanted[i] ? tensors->inputs[i] : NULL;
    }
    const OpdockTangents tangents = {.struct_size = sizeof tangents,
                                     .input_tangents = along,
                                     .output_tangents = tensors->output_tangents};
    OPDOCK_TRY(unless_unsupported(opdock_tangent(binding, invocation, &tangents, error)));
    gradients.input_tangents = along;
    gradients.input_grads = tensors->curvatures;
    return unless_unsupported(opdock_backward(binding, invocation, &gradients, error));
}

static OpdockStatus run_both_ways(const StressJob *job, OpdockHost *host, OpdockBinding *binding,
                                  Tensors *tensors, OpdockError *error) {
    const OpdockOpDef *op = opdock_binding_op(binding);
    uint8_t wanted[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; i < job->num_inputs; i++) {
        wanted[i] = choose_input_grad(job, op, i);
        if (input_flags(op, i) & OPDOCK_ARG_MUTATED) {
            OPDOCK_TRY(copy_dense(host, tensors->inputs[i], &tensors->copies[i], error));
            tensors->inputs[i] = tensors->copies[i];
        }
    }
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .flags = OPDOCK_USE_RANDOM_KEY,
                                   .inputs = tensors->inputs,
                                   .outputs = tensors->outputs,
                                   .num_inputs = job->num_inputs,
                                   .num_outputs = op->outputs_count};
    OPDOCK_TRY(unless_unsupported(
        opdock_infer_sizes(binding, &invocation, digest_step, &tensors->steps, error)));
    OPDOCK_TRY(opdock_forward(binding, &invocation, error));
    if (!invocation.kernel->backward) {
        return OPDOCK_OK;
    }
    OPDOCK_TRY(choose_output_grads(job, op, tensors, error));
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = tensors->output_grads,
                                       .wanted = wanted,
                                       .input_grads = tensors->input_grads};
    OPDOCK_TRY(opdock_backward(binding, &invocation, &gradients, error));
    return whole_of(job)->has_tangents
               ? run_tangents(binding, &invocation, gradients, tensors, error)
               : OPDOCK_OK;
}

OpdockStatus perform(const StressJob *job, OpdockHost *host, OpdockBinding *binding,
                     OpdockTensor *const *inputs, uint64_t *digest, OpdockError *error) {
    const uint32_t num_inputs = job->num_inputs;
    const uint32_t num_outputs = opdock_binding_op(binding)->outputs_count;
    Tensors tensors = {0};
    memcpy(tensors.inputs, inputs, num_inputs * sizeof(OpdockTensor *));
    const OpdockStatus status = run_both_ways(job, host, binding, &tensors, error);
    if (status == OPDOCK_OK) {
        *digest = digest_tensors(tensors.steps, tensors.copies, num_inputs);
        *digest = digest_tensors(*digest, tensors.outputs, num_outputs);
        *digest = digest_tensors(*digest, tensors.input_grads, num_inputs);
        *digest = digest_tensors(*digest, tensors.output_tangents, num_outputs);
        *digest = digest_tensors(*digest, tensors.curvatures, num_inputs);
    }
    release_all(tensors.output_tangents, num_outputs);
    release_all(tensors.curvatures, num_inputs);
    release_all(tensors.copies, num_inputs);
    release_all(tensors.input_grads, num_inputs);
    release_all(tensors.outputs, num_outputs);
    release_all(tensors.output_grads, num_outputs);
    return status;
}

/* ---- Planning ------------------------------------------------------------------------------ */

static Journal journal;
static Monitor monitor = {.journal = &journal, .device.type = OPDOCK_CPU};

typedef struct JobList {
    StressJob **jobs;
    size_t count;
} JobList;

static OpdockStatus rehearse(WholeJob *whole, Call *call, OpdockError *error) {
    StressJob *job = &whole->job;
    SET_TEXT(job->name, "%s", call->op->name);
    draft_describe(&whole->draft, job->description, sizeof job->description);
    job->kernel = call->kernel;
    job->num_inputs = whole->draft.num_inputs;
    job->size = draft_count(whole->draft.inputs);
    job->is_large =
        whole->draft.recipe.sizing == SIZES_LARGE || whole->draft.recipe.sizing == SIZES_LONG;
    whole->op.name = job->name;
    whole->sample.op = &whole->op;
    whole->draft.sample = &whole->sample;
    release_tensors(call->inputs);
    OPDOCK_TRY(draw_inputs(job, call->rig->host, call->inputs, error));
    return perform(job, call->rig->host, call->binding, call->inputs, &job->digest, error);
}

/* NULL if the operator refuses the call, as it may any that its samples do not promise. */
static StressJob *plan_job(const Rig *rig, const Samples *samples, int number) {
    WholeJob *whole = calloc(1, sizeof *whole);
    Random random = random_stream(1, number);
    Call call;
    OpdockError error = {.message = "a sample's call is refused"};
    if (!whole) {
        give_up(&journal, "out of memory");
    }
    whole->job.number = number;
    Random forms =
        random_stream(digest_bytes(0, rig->op->name, (int64_t)strlen(rig->op->name)), number);
    whole->is_strided = random_one_in(&forms, 4);
    whole->is_frozen = random_one_in(&forms, 3);
    whole->has_tangents = random_one_in(&forms, 3);
    const bool is_taken = choose_call(&call, &whole->draft, rig, samples, number, &random) &&
                          rehearse(whole, &call, &error) == OPDOCK_OK;
    call_close(&call);
    if (is_taken) {
        return &whole->job;
    }
    if (number < samples->count) {
        give_up(&journal, error.message);
    }
    free(whole);
    return NULL;
}

static void add_job(JobList *list, StressJob *job, const char *path) {
    job->path = path;
    job->is_first = !list->count || list->jobs[list->count - 1]->path != path;
    list->jobs = reallocarray(list->jobs, list->count + 2, sizeof(StressJob *));
    if (!list->jobs) {
        give_up(&journal, "out of memory");
    }
    list->jobs[list->count++] = job;
    list->jobs[list->count] = NULL;
}

static void plan_for_operator(const Rig *rig, const char *path, int rounds, JobList *list) {
    Samples samples = {0};
    const Examiner examiner = {rig->host, rig->watched, rig->op};
    REQUIRE(&journal, samples_add_own, &samples, &examiner);
    int count = samples.count;
    for (uint32_t k = 0; k < rig->op->kernels_count; k++) {
        count += OPDOCK_AT(rig->op, kernels, k)->device_type == OPDOCK_CPU ? rounds : 0;
    }
    for (int number = 0; number < count; number++) {
        StressJob *job = plan_job(rig, &samples, number);
        if (job) {
            add_job(list, job, path);
        }
    }
    samples_free(&samples);
}

StressJob **plan_jobs(int count, char **words) {
    JobList list = {0};
    Rig rig = {.monitor = &monitor, .device = monitor.device};
    REQUIRE(&journal, opdock_host_create, NULL, &rig.host);
    REQUIRE(&journal, opdock_host_set_threads, rig.host, 1);
    for (int i = 2; i < count; i++) {
        REQUIRE(&journal, opdock_plugin_load, rig.host, words[i], &rig.watched);
        const OpdockPluginDef *def = opdock_plugin_def(rig.watched);
        for (uint32_t op = 0; op < def->ops_count; op++) {
            rig.op = OPDOCK_AT(def, ops, op);
            plan_for_operator(&rig, words[i], (int)strtol(words[1], NULL, 10), &list);
        }
        opdock_plugin_release(rig.watched);
    }
    opdock_host_release(rig.host);
    if (!list.count) {
        give_up(&journal, "expected ROUNDS PLUGIN...");
    }
    return list.jobs;
}

void free_jobs(StressJob **jobs) {
    for (StressJob **job = jobs; *job; job++) {
        free(*job);
    }
    free(jobs);
}
