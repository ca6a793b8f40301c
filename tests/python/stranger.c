/* A plugin that uses the corners of the ABI which a Python function has to express. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <opdock/plugin.h>

#define KERNELS(name, text, ...)                                                                   \
    static const OpdockKernelDef name[] = {{.signature = text, .dtypes = "float64", __VA_ARGS__}}

static double *values(const MXTensor *tensor) {
    return tensor->data;
}

static const OpdockArgDef x_only[] = {{.name = "x"}};
static const OpdockArgDef y_only[] = {{.name = "y"}};

/* ---- affine: y = lambda in + bias + sum(shifts), negated on request -------------------------- */

typedef struct Affine {
    double lambda;
    const OpdockIntList *shifts;
    int32_t sign;
    bool twice;
    const char *label;
} Affine;

static OpdockStatus affine(const OpdockCall *call, OpResource *res) {
    const Affine *attrs = call->attrs;
    double shift = attrs->label ? (double)strlen(attrs->label) : 0;
    for (uint32_t i = 0; i < attrs->shifts->count; i++) {
        shift += (double)attrs->shifts->items[i];
    }
    for (int64_t i = 0; i < call->inputs[0]->count; i++) {
        const double bias = call->inputs[1] ? values(call->inputs[1])[0] : 0;
        const double y = attrs->lambda * values(call->inputs[0])[i] + bias + shift;
        values(call->outputs[0])[i] = (attrs->sign ? -y : y) * (attrs->twice ? 2 : 1);
    }
    return OPDOCK_OK;
}

static const OpdockArgDef affine_inputs[] = {{.name = "in", .doc = "What to scale."},
                                             {.name = "bias", .flags = OPDOCK_ARG_OPTIONAL}};
static const OpdockAttrDef affine_attrs[] = {
    {OPDOCK_ATTR(Affine, lambda, FLOAT), .range = "[0,inf)", .doc = "The factor."},
    {OPDOCK_ATTR(Affine, shifts, INT_LIST), .default_value = "[1,-1]"},
    {OPDOCK_ATTR(Affine, sign, CHOICE), .default_value = "plus", .choices = "plus|minus"},
    {OPDOCK_ATTR(Affine, twice, BOOL), .default_value = "false"},
    {OPDOCK_ATTR(Affine, label, STRING), .flags = OPDOCK_ATTR_OPTIONAL},
};
KERNELS(affine_kernels, "dense,dense->dense", .forward = affine);

/* ---- powers: x^2 and x^3, with x saved by way of a hidden output ----------------------------- */

static OpdockStatus powers(const OpdockCall *call, OpResource *res) {
    for (int64_t i = 0; i < call->inputs[0]->count; i++) {
        const double x = values(call->inputs[0])[i];
        values(call->outputs[0])[i] = x * x;
        values(call->outputs[1])[i] = x * x * x;
        values(call->outputs[2])[i] = x;
    }
    return OPDOCK_OK;
}

static OpdockStatus powers_backward(const OpdockCall *call, OpResource *res) {
    for (int64_t i = 0; i < call->inputs[0]->count; i++) {
        values(call->input_grads[0])[i] =
            2 * values(call->outputs[2])[i] * values(call->output_grads[0])[i] +
            3 * values(call->outputs[0])[i] * values(call->output_grads[1])[i];
    }
    return OPDOCK_OK;
}

static const OpdockArgDef powers_inputs[] = {
    {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_UNREAD}};
static const OpdockArgDef powers_outputs[] = {{.name = "square"},
                                              {.name = "cube", .flags = OPDOCK_ARG_UNREAD},
                                              {.name = "copy", .flags = OPDOCK_ARG_SAVED}};
KERNELS(powers_kernels, "dense->dense...", .forward = powers, .backward = powers_backward);

/* ---- increment: adds 1 to the stored values in place ----------------------------------------- */

static OpdockStatus increment(const OpdockCall *call, OpResource *res) {
    for (int64_t i = 0; i < call->inputs[0]->count; i++) {
        values(call->inputs[0])[i] += 1;
    }
    return OPDOCK_OK;
}

static const OpdockArgDef mutated[] = {{.name = "x", .flags = OPDOCK_ARG_MUTATED}};
KERNELS(increment_kernels, "*->", .forward = increment);

/* ---- total: adds num_args inputs, in the manner of an MXNet library -------------------------- */

static OpdockStatus parse_total(OpdockSetup *setup, OpResource *res) {
    const OpdockTextAttrs *attrs = setup->attrs;
    for (uint32_t i = 0; i < attrs->count; i++) {
        if (strcmp(attrs->names[i], "num_args") != 0) {
            return opdock_fail(res, OPDOCK_INVALID, "got %s=%s", attrs->names[i], attrs->values[i]);
        }
        setup->num_inputs = (uint32_t)strtol(attrs->values[i], NULL, 10);
    }
    return OPDOCK_OK;
}

static OpdockStatus need_known_length(const OpdockCall *call, OpResource *res) {
    const bool unknown = call->inputs[0]->ndim && call->inputs[0]->shape[0] == OPDOCK_UNKNOWN;
    return unknown ? opdock_fail(res, OPDOCK_UNSUPPORTED, "takes only known sizes") : OPDOCK_OK;
}

static OpdockStatus total(const OpdockCall *call, OpResource *res) {
    for (int64_t i = 0; i < call->outputs[0]->count; i++) {
        values(call->outputs[0])[i] = 0;
        for (uint32_t k = 0; k < call->num_inputs; k++) {
            values(call->outputs[0])[i] += values(call->inputs[k])[i];
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus total_backward(const OpdockCall *call, OpResource *res) {
    for (uint32_t k = 0; k < call->num_inputs; k++) {
        for (int64_t i = 0; call->input_grads[k] && i < call->outputs[0]->count; i++) {
            values(call->input_grads[k])[i] = values(call->output_grads[0])[i];
        }
    }
    return OPDOCK_OK;
}

static const OpdockArgDef total_inputs[] = {{.name = "data", .flags = OPDOCK_ARG_DIFFERENTIABLE}};
KERNELS(total_kernels, "dense...->dense", .forward = total, .backward = total_backward);

/* ---- count: the calls that its state has seen ------------------------------------------------ */

static OpdockStatus create_count(const OpdockCall *call, OpResource *res, void **state) {
    *state = calloc(1, sizeof(double));
    return *state ? OPDOCK_OK : opdock_fail(res, OPDOCK_NO_MEMORY, "out of memory");
}

static void destroy_count(void *state, void *user) {
    free(state);
}

static OpdockStatus count(const OpdockCall *call, OpResource *res) {
    values(call->outputs[0])[0] = ++*(double *)call->state;
    return OPDOCK_OK;
}

KERNELS(count_kernels, "dense->dense", .forward = count);

/* ---- refuse: fails after taking scratch, with a message that is not UTF-8 -------------------- */

static OpdockStatus refuse(const OpdockCall *call, OpResource *res) {
    (void)res->alloc_cpu(res, 100, 1);
    return res->fail(res, OPDOCK_FAILED, "no caf\xe9 today");
}

KERNELS(refuse_kernels, "dense->dense", .forward = refuse);

/* ---- handshake: sets x[0], then waits up to 2 min for another thread to set x[1] ------------- */

static OpdockStatus handshake(const OpdockCall *call, OpResource *res) {
    _Atomic double *flags = call->inputs[0]->data;
    flags[0] = 1;
    for (int waited = 0; flags[1] == 0; waited++) {
        if (waited == 120000) {
            return opdock_fail(res, OPDOCK_FAILED, "no other thread ran");
        }
        usleep(1000);
    }
    return OPDOCK_OK;
}

KERNELS(handshake_kernels, "dense->", .forward = handshake);

/* ---- threads: the id of the thread that ran each element, once two threads have met ---------- */

typedef struct Meeting {
    double *ids;
    _Atomic int arrived;
    int expected;
} Meeting;

static void meet(void *arg, int64_t begin, int64_t end, int32_t worker) {
    Meeting *meeting = arg;
    meeting->arrived++;
    for (int waited = 0; meeting->arrived < meeting->expected && waited < 120000; waited++) {
        usleep(1000);
    }
    meeting->ids[begin] = gettid();
}

static OpdockStatus threads(const OpdockCall *call, OpResource *res) {
    Meeting meeting = {.ids = call->outputs[0]->data, .expected = res->num_workers > 1 ? 2 : 1};
    return res->parallel_for(res, call->outputs[0]->count, 1, meet, &meeting);
}

KERNELS(threads_kernels, "dense->dense", .forward = threads);

#define OP(op, input_list)                                                                         \
    .name = #op, OPDOCK_LIST(inputs, input_list), OPDOCK_LIST(kernels, op##_kernels)

static const OpdockOpDef ops[] = {
    {OP(affine, affine_inputs), OPDOCK_LIST(outputs, y_only), OPDOCK_LIST(attrs, affine_attrs),
     .doc = "Scales and shifts.\nAt length."},
    {OP(powers, powers_inputs), OPDOCK_LIST(outputs, powers_outputs)},
    {OP(increment, mutated)},
    {OP(total, total_inputs), OPDOCK_LIST(outputs, y_only), .flags = OPDOCK_OP_TEXT_ATTRS,
     .parseAttrs = parse_total, .inferShape = need_known_length},
    {OP(count, x_only), OPDOCK_LIST(outputs, y_only), .createOpState = create_count,
     .destroyOpState = destroy_count},
    {OP(refuse, x_only), OPDOCK_LIST(outputs, y_only), .samples = "x=float64[n]"},
    {OP(handshake, x_only)},
    {OP(threads, x_only), OPDOCK_LIST(outputs, y_only)},
};

OPDOCK_PLUGIN("stranger", "0.3.0", "Odd operators.", ops)
