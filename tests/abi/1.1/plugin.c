/* A plugin that uses all that ABI 1.1 added to abi.h. embedder.c checks what it computes. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define OPDOCK_NEEDS_ABI_MINOR 1
#define OPDOCK_PLUGIN_HINTS OPDOCK_PLUGIN_HINT_INTERRUPTIBLE
#include <opdock/plugin.h>

#define HOOK(name) static OpdockStatus name(const OpdockCall *call, OpResource *res)
#define EXPECT(condition)                                                                          \
    OPDOCK_TRY((condition) ? OPDOCK_OK                                                             \
                           : opdock_fail(res, OPDOCK_FAILED, "line %d: %s", __LINE__, #condition))

__attribute__((constructor)) static void hang_if_asked(void) {
    while (getenv("PLUGIN_HANGS")) {
        (void)pause();
    }
}

static double at(const MXTensor *vector, int64_t i) {
    return opdock_value(vector, i * opdock_stride(vector, 0));
}

/* ---- product(a, b): fields that say what a declaration would, and strides ------------------ */

static int64_t last_stride;

static void multiply(const OpdockCall *call, OpResource *res, void *shared, int64_t begin,
                     int64_t end, int32_t worker) {
    opdock_set_value(shared, begin, at(call->inputs[0], begin) * at(call->inputs[1], begin));
}

HOOK(product) {
    OpdockCallBody *body = multiply;
    last_stride = call->inputs[1]->strides ? call->inputs[1]->strides[0] : 1;
    return opdock_parallel(call, res, call->outputs[0]->count, 1, body, call->outputs[0]);
}

HOOK(product_backward) {
    const MXTensor *dy = call->output_grads[0];
    last_stride = opdock_stride(dy, 0);
    for (int k = 0; k < 2; k++) {
        for (int64_t i = 0; call->input_grads[k] && i < dy->count; i++) {
            opdock_set_value(call->input_grads[k], i, at(dy, i) * at(call->inputs[1 - k], i));
        }
    }
    return OPDOCK_OK;
}

static const OpdockArgDef factors[] = {{.name = "a", .flags = OPDOCK_ARG_DIFFERENTIABLE},
                                       {.name = "b", .flags = OPDOCK_ARG_DIFFERENTIABLE}};
static const OpdockArgDef one_output[] = {{.name = "y", .flags = OPDOCK_ARG_UNREAD}};

/* ---- power(x; factor, exponent): hooks for each derivative, and attributes with no struct -- */

/* Returns that derivative of factor * x^exponent, at place i. */
static double slope(const OpdockCall *call, int order, int64_t i) {
    double result = ((const double *)call->attrs)[0];
    int64_t exponent = ((const int64_t *)call->attrs)[1];
    for (; order > 0; order--) {
        result *= (double)exponent--;
    }
    for (; exponent > 0; exponent--) {
        result *= opdock_value(call->inputs[0], i);
    }
    return result;
}

static OpdockStatus chain(const OpdockCall *call, int order, const MXTensor *to,
                          const MXTensor *first, const MXTensor *second) {
    for (int64_t i = 0; i < to->count; i++) {
        opdock_set_value(to, i,
                         slope(call, order, i) * (first ? opdock_value(first, i) : 1) *
                             (second ? opdock_value(second, i) : 1));
    }
    return OPDOCK_OK;
}

HOOK(power) {
    EXPECT(call->dtype == OPDOCK_FLOAT64);
    return chain(call, 0, call->outputs[0], NULL, NULL);
}

HOOK(power_backward) {
    return chain(call, 1, call->input_grads[0], call->output_grads[0], NULL);
}

HOOK(power_tangent) {
    return chain(call, 1, call->output_tangents[0], call->input_tangents[0], NULL);
}

HOOK(power_curvature) {
    return chain(call, 2, call->input_grads[0], call->output_grads[0], call->input_tangents[0]);
}

/* ---- monomial(x; factor, exponent): the same, with all else chosen by parseAttrs ----------- */

typedef struct Monomial {
    double factor;
    int64_t exponent;
} Monomial;

static const OpdockAttrDef monomial_attrs[] = {
    {OPDOCK_ATTR(Monomial, factor, FLOAT), .default_value = "5"},
    {OPDOCK_ATTR(Monomial, exponent, INT)}};

static OpdockStatus monomial_parse(OpdockSetup *setup, OpResource *res) {
    const Monomial *attrs = setup->attrs;
    EXPECT(!setup->linear && !setup->shapes && setup->hints == OPDOCK_HINT_ELEMENTWISE);
    opdock_set_linear(setup, attrs->exponent == 1 ? "a" : NULL);
    opdock_set_shapes(setup, attrs->exponent == 1 ? "[...]->[...]" : "[n]->[n]");
    opdock_set_hints(setup, setup->hints | OPDOCK_HINT_IGNORES_KEY |
                                (attrs->exponent == 0 ? OPDOCK_HINT_PIECEWISE_LINEAR : 0));
    return OPDOCK_OK;
}

/* ---- doubled(a): twice a csr matrix, from the cache; on a GPU, it only looks --------------- */

static int64_t seen[4]; /* fills, whether the values were constant, and the two longest lines */

static OpdockStatus fill_doubled(void *matrix, OpResource *res, void *bytes) {
    for (int64_t i = 0; i < ((const MXTensor *)matrix)->count; i++) {
        ((double *)bytes)[i] = 2 * opdock_value(matrix, i);
    }
    seen[0]++;
    return OPDOCK_OK;
}

static const void *cached(OpResource *res, const MXTensor *a, int64_t count) {
    return res->value_cache(res, a, 7, OPDOCK_CPU, count, sizeof(double), fill_doubled, (void *)a);
}

HOOK(doubled) {
    const MXTensor *a = call->inputs[0];
    const double *values = cached(res, a, a->count);
    EXPECT(values && res->core_cache_bytes >= 0 && res->shared_cache_bytes >= 0);
    EXPECT(res->core_cache_bytes % 1024 == 0 && res->shared_cache_bytes % 1024 == 0);
    seen[1] = (a->sparse->flags & OPDOCK_VALUES_CONSTANT) != 0;
    OPDOCK_TRY(res->share_pattern(res, call->outputs[0], a));
    memcpy(call->outputs[0]->data, values, a->count * sizeof *values);
    return OPDOCK_OK;
}

HOOK(look_on_gpu) {
    seen[2] = call->inputs[0]->sparse->longest_line;
    seen[3] = call->inputs[0]->sparse->longest_cross_line;
    return res->share_pattern(res, call->outputs[0], call->inputs[0]);
}

/* ---- fault(a; kind): each way to fail that has a cause ------------------------------------- */

enum { NONE, THREAD, RESULT, PATTERN, CACHE, DEATH, GREED };

static void allocate_in_loop(void *res, int64_t begin, int64_t end, int32_t worker) {
    (void)((OpResource *)res)->alloc_cpu(res, 1, 1);
}

HOOK(fault) {
    const int32_t kind = *(const int32_t *)call->attrs;
    const MXTensor *a = call->inputs[0];
    OPDOCK_TRY(kind == PATTERN ? OPDOCK_OK : res->share_pattern(res, call->outputs[0], a));
    call->outputs[0]->shape[1] += kind == RESULT;
    EXPECT(kind != CACHE || (cached(res, a, a->count) && cached(res, a, a->count + 1)));
    EXPECT(kind != DEATH || raise(SIGKILL) == 0);
    EXPECT(kind != GREED || res->alloc_cpu(res, 1024, 1 << 20));
    return res->parallel_for(res, kind == THREAD, 1, allocate_in_loop, res);
}

static OpdockStatus create_state(const OpdockCall *call, OpResource *res, void **state) {
    *state = seen;
    return OPDOCK_OK;
}

/* ---- The plugin ---------------------------------------------------------------------------- */

HOOK(refuse) {
    return res->fail(res, OPDOCK_UNSUPPORTED, "only its declaration matters");
}

static const OpdockOpDef ops[] = {
    {.name = "product",
     .user = &last_stride,
     OPDOCK_LIST(inputs, factors),
     OPDOCK_LIST(outputs, one_output),
     OPDOCK_KERNELS({.signature = "dense,dense->dense",
                     .forward = product,
                     .backward = product_backward,
                     .strided_inputs = 2,
                     .strided_output_grads = UINT64_MAX}),
     .linear = "a*b",
     .shapes = "[n],[n]->[n]"},
    {.declaration = "power(x: T[b,...] grad, factor: float = 1, exponent: int in [0,9] = 3) "
                    "-> y: T[b,...]; batch(b); T: float64",
     OPDOCK_KERNELS({.forward = power,
                     .backward = power_backward,
                     .tangent = power_tangent,
                     .curvature = power_curvature})},
    {.name = "monomial",
     .flags = OPDOCK_OP_RANDOM,
     .inputs = factors,
     .inputs_count = 1,
     .inputs_stride = sizeof *factors,
     OPDOCK_LIST(outputs, one_output),
     OPDOCK_LIST(attrs, monomial_attrs),
     OPDOCK_KERNELS({.signature = "dense->dense", .forward = power, .backward = power_backward}),
     .parseAttrs = monomial_parse,
     .hints = OPDOCK_HINT_ELEMENTWISE},
    {.declaration = "doubled(a: csr float64[m,n]) -> y: csr float64 like a",
     .user = seen,
     OPDOCK_KERNELS({.forward = doubled}, {.device_type = OPDOCK_CUDA, .forward = look_on_gpu})},
    {.declaration =
         "fault(a: csr float64[m,n], kind: {none|thread|result|pattern|cache|death|greed}"
         ") -> y: csr float64[m,n]",
     OPDOCK_KERNELS({.forward = fault}),
     .createOpState = create_state},
    {.declaration = "sizes(a: csr float64[m,n]{z}, x: float64[~k,n], ids: int32[~k] in [-1.5,n),"
                    "      pad: int = 2) ->"
                    "y: float64[(m+pad)*n-1, n/2, n%2, min(m,n), max(m,n), k, z],"
                    "same: csr float64 like a, some: float64[<=n] if pad=2 else [?]; m<=n",
     OPDOCK_KERNELS({.forward = refuse}),
     .samples = "csr:float64[m,m+1] float64[k,m+1] int32[k](0,m+1):sorted\n"
                "csr:float64[m,m+1] float64[k+2,m+1] int32[k+2](0,m+1):offsets"},
    {.declaration = "marks(g: graph[n,n], w: T[n,*rest] sparse_grad strided unread `Weights.`,"
                    "      total: any any[...,d@axis,...] mutated optional, axis: int = 0,"
                    "      label: string = 'a b', sizes: ints optional, flag: bool = true)"
                    "`Has every mark.` -> y: T[n,prod(*rest)], kept: int32|int64[n] saved;"
                    "linear w; random; zero_is_absent; T: float16|float32",
     OPDOCK_KERNELS({.forward = refuse, .backward = refuse})},
};

OPDOCK_PLUGIN("plugin", "1.2.3", "Uses everything.", ops)
