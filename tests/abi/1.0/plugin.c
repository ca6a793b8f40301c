/* A plugin that uses all that ABI 1.0 offers to C. embedder.c checks what it computes. */
#include <stdlib.h>
#include <string.h>

#include <opdock/plugin.h>

#define HOOK(name) static OpdockStatus name(const OpdockCall *call, OpResource *res)
#define EXPECT(condition)                                                                          \
    OPDOCK_TRY((condition) ? OPDOCK_OK                                                             \
                           : opdock_fail(res, OPDOCK_FAILED, "line %d: %s", __LINE__, #condition))

static const OpdockArgDef one_output[] = {{.name = "y"}};

/* ---- echo(; ...): its attributes as numbers, or the failure `status` ----------------------- */

typedef struct Echo {
    bool flag;
    int32_t mode;
    int64_t status, limit;
    double rate;
    const char *label;
    const OpdockIntList *sizes;
} Echo;

static char echo_user;

static OpdockStatus echo_parse(OpdockSetup *setup, OpResource *res) {
    EXPECT(OPDOCK_HAS(setup, user) && setup->user == &echo_user);
    Echo *attrs = setup->attrs;
    attrs->rate *= 2;
    return OPDOCK_OK;
}

HOOK(echo_shape) {
    opdock_set_matrix_shape(call->outputs[0], 2, 4);
    return OPDOCK_OK;
}

HOOK(infer_float64) {
    EXPECT(call->outputs[0]->ndim == 2);
    call->outputs[0]->dtype = OPDOCK_FLOAT64;
    return OPDOCK_OK;
}

HOOK(echo_storage) {
    EXPECT(call->outputs[0]->dtype == OPDOCK_FLOAT64 && call->outputs[0]->stype == OPDOCK_DENSE);
    return OPDOCK_OK;
}

HOOK(echo) {
    const Echo *attrs = call->attrs;
    const MXTensor *y = call->outputs[0];
    EXPECT(OPDOCK_HAS(call, user) && OPDOCK_HAS(res, parallel_for) && OPDOCK_HAS(y, device_id));
    EXPECT(call->user == &echo_user && call->num_inputs == 0 && call->num_outputs == 1);
    EXPECT(OPDOCK_HAS(attrs->sizes, items) && attrs->sizes->count == 3);
    const double values[] = {attrs->flag, attrs->mode,     attrs->limit == OPDOCK_UNSET_INT,
                             attrs->rate, attrs->label[1], (double)attrs->sizes->items[2],
                             call->isa,   res->num_workers};
    memcpy(y->data, values, sizeof values);
    return attrs->status ? res->fail(res, (OpdockStatus)attrs->status, "as asked") : OPDOCK_OK;
}

static const OpdockAttrDef echo_attrs[] = {
    {OPDOCK_ATTR(Echo, flag, BOOL), .default_value = "true", .doc = "A flag."},
    {OPDOCK_ATTR(Echo, status, INT), .range = "[0,8)"},
    {OPDOCK_ATTR(Echo, rate, FLOAT), .default_value = "1e-1"},
    {OPDOCK_ATTR(Echo, mode, CHOICE), .default_value = "sum", .choices = "sum|mean|max"},
    {OPDOCK_ATTR(Echo, label, STRING), .default_value = "none"},
    {OPDOCK_ATTR(Echo, sizes, INT_LIST), .default_value = "[1,2,-3]"},
    {OPDOCK_ATTR(Echo, limit, INT), .flags = OPDOCK_ATTR_OPTIONAL},
};
static const OpdockKernelDef echo_kernels[] = {
    {.signature = "->dense:a_later_dtype", .forward = echo},
    {.signature = "->dense", .device_type = 1000, .forward = echo},
    {.name = "kept", .signature = "->dense", .isa = OPDOCK_ISA_AVX2, .forward = echo},
};

/* ---- accumulate(total, x...; terms): adds to total, and counts its calls ------------------- */

static OpdockStatus accumulate_parse(OpdockSetup *setup, OpResource *res) {
    const OpdockTextAttrs *text = setup->attrs;
    EXPECT(OPDOCK_HAS(text, values) && text->count == 1 && strcmp(text->names[0], "terms") == 0);
    EXPECT(setup->num_inputs == 2 && setup->num_outputs == 0);
    EXPECT(setup->input_flags[OPDOCK_MAX_ARGS - 1] == OPDOCK_ARG_OPTIONAL);
    setup->num_inputs = 1 + (uint32_t)strtol(text->values[0], NULL, 10);
    setup->num_outputs = 1;
    setup->input_flags[0] = OPDOCK_ARG_MUTATED;
    setup->output_flags[0] = OPDOCK_ARG_UNREAD;
    return OPDOCK_OK;
}

HOOK(accumulate_shape) {
    for (uint32_t i = 1; i < call->num_inputs; i++) {
        const MXTensor *x = call->inputs[i];
        if (x && opdock_sizes_differ(x->shape[0], call->inputs[0]->shape[0])) {
            return opdock_fail(res, OPDOCK_INVALID, "x is %s", opdock_shape_text(x).text);
        }
    }
    call->outputs[0]->shape[OPDOCK_MAX_RANK - 1] = 0; /* there is room for every rank */
    call->outputs[0]->ndim = 0;
    return OPDOCK_OK;
}

static int live_states;

static OpdockStatus create_counter(const OpdockCall *call, OpResource *res, void **state) {
    EXPECT(call->inputs[0]->ndim == 2 && !call->inputs[0]->data);
    ++*(int *)call->user;
    *state = calloc(1, sizeof(double));
    return *state ? OPDOCK_OK : OPDOCK_NO_MEMORY;
}

static void destroy_counter(void *state, void *user) {
    --*(int *)user;
    free(state);
}

HOOK(accumulate) {
    const MXTensor *total = call->inputs[0];
    for (uint32_t k = 1; k < call->num_inputs; k++) {
        for (int64_t i = 0; call->inputs[k] && i < total->count; i++) {
            opdock_set_value(total, i, opdock_value(total, i) + opdock_value(call->inputs[k], i));
        }
    }
    opdock_set_value(call->outputs[0], 0, ++*(double *)call->state);
    return OPDOCK_OK;
}

static const OpdockArgDef accumulate_inputs[] = {{.name = "total", .doc = "The sum so far."},
                                                 {.name = "x", .flags = OPDOCK_ARG_OPTIONAL}};
static const OpdockKernelDef accumulate_kernels[] = {{.signature = "dense, default... -> dense",
                                                      .dtypes = "float32|float64",
                                                      .forward = accumulate}};

/* ---- copy(x): any dtype and storage type --------------------------------------------------- */

static void copy_values(const MXTensor *to, const MXTensor *from) {
    memcpy(to->data, from->data, from->count * OPDOCK_DTYPE_BYTES(from->dtype));
}

HOOK(keep_storage) {
    call->outputs[0]->stype = call->inputs[0]->stype;
    return OPDOCK_OK;
}

HOOK(copy) {
    const MXTensor *x = call->inputs[0];
    OPDOCK_TRY(x->sparse ? res->share_pattern(res, call->outputs[0], x) : OPDOCK_OK);
    copy_values(call->outputs[0], x);
    return OPDOCK_OK;
}

HOOK(copy_backward) {
    EXPECT(!call->inputs[0]->data && call->outputs[0]->data);
    copy_values(call->input_grads[0], call->output_grads[0]);
    return OPDOCK_OK;
}

static const OpdockArgDef copy_inputs[] = {
    {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_UNREAD}};
static const OpdockKernelDef copy_kernels[] = {{.signature = "*->*",
                                                .flags = OPDOCK_KERNEL_WRITES_GRADS,
                                                .forward = copy,
                                                .backward = copy_backward}};

/* ---- nonzero(x): x as csr, and its stored values as a vector ------------------------------- */

HOOK(nonzero_shape) {
    call->outputs[1]->ndim = 1;
    call->outputs[1]->shape[0] = OPDOCK_UNKNOWN;
    return OPDOCK_OK;
}

HOOK(nonzero) {
    const MXTensor *x = call->inputs[0];
    MXTensor *y = call->outputs[0];
    int64_t nnz = 0;
    OPDOCK_TRY(res->alloc_sparse(res, y, 0));
    const OpdockDType index = y->sparse->index_dtype;
    opdock_set_index(y->sparse->indptr, index, 0, 0);
    for (int64_t i = 0; i < x->count; i++) {
        if (opdock_value(x, i) != 0) {
            OPDOCK_TRY(res->alloc_sparse(res, y, nnz + 1));
            opdock_set_index(y->sparse->indices, index, nnz, i % x->shape[1]);
            opdock_set_value(y, nnz++, opdock_value(x, i));
        }
        opdock_set_index(y->sparse->indptr, index, i / x->shape[1] + 1, nnz);
    }
    call->outputs[1]->shape[0] = nnz;
    OPDOCK_TRY(res->alloc_dense(res, call->outputs[1]));
    copy_values(call->outputs[1], y);
    return OPDOCK_OK;
}

static const OpdockArgDef nonzero_inputs[] = {{.name = "x"}};
static const OpdockArgDef nonzero_outputs[] = {{.name = "y"}, {.name = "values"}};
static const OpdockKernelDef nonzero_kernels[] = {
    {.signature = "dense:float64->csr:float64,dense:float64",
     .flags = OPDOCK_KERNEL_INDEX32,
     .forward = nonzero}};

/* ---- edges(graph): 10 source + destination for each edge, negative unless it is prepared --- */

static int cache_fills;

static OpdockStatus fill_sources(void *arg, OpResource *res, void *bytes) {
    const MXTensor *graph = arg;
    const MXSparse *sparse = graph->sparse;
    for (int64_t row = 0, at = 0; at < sparse->nnz; at++) {
        while (opdock_index(sparse->indptr, sparse->index_dtype, row + 1) <= at) {
            row++;
        }
        ((int64_t *)bytes)[at] = row;
    }
    cache_fills++;
    return OPDOCK_OK;
}

typedef struct EdgeJob {
    OpResource *res;
    const MXSparse *sparse;
    const int64_t *sources;
    double *y;
    int64_t *chunk_starts; /* each worker's */
} EdgeJob;

static void label_edge(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const EdgeJob *job = arg;
    const MXSparse *sparse = job->sparse;
    const OpdockDType index = sparse->index_dtype;
    const int64_t at = job->chunk_starts[worker] + begin;
    job->y[sparse->edge_ids ? opdock_index(sparse->edge_ids, index, at) : at] =
        (double)(10 * job->sources[at] + opdock_index(sparse->indices, index, at)) *
        (sparse->flags & OPDOCK_PATTERN_PREPARED ? 1 : -1);
}

static void label_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const EdgeJob *job = arg;
    const OpdockLoopBody inner = label_edge;
    job->chunk_starts[worker] = begin;
    (void)job->res->parallel_for(job->res, end - begin, 1, inner, arg);
}

HOOK(edges_shape) {
    opdock_set_matrix_shape(call->outputs[0], 1, call->inputs[0]->count);
    return OPDOCK_OK;
}

HOOK(edges) {
    const MXTensor *graph = call->inputs[0];
    const OpdockCacheFill fill = fill_sources;
    EXPECT(OPDOCK_HAS(graph->sparse, flags) && graph->dtype == OPDOCK_BOOL && !graph->data);
    EXPECT(graph->sparse->index_dtype == OPDOCK_INT64);
    EdgeJob job = {res, graph->sparse,
                   res->pattern_cache(res, graph, 7, OPDOCK_CPU, graph->count, sizeof(int64_t),
                                      fill, (void *)graph),
                   call->outputs[0]->data, res->alloc_cpu(res, res->num_workers, sizeof(int64_t))};
    EXPECT(job.sources && job.chunk_starts && (uintptr_t)job.chunk_starts % 64 == 0);
    return res->parallel_for(res, graph->count, 2, label_chunk, &job);
}

static const OpdockArgDef edges_inputs[] = {{.name = "graph", .flags = OPDOCK_ARG_GRAPH}};
static const OpdockKernelDef edges_kernels[] = {{.signature = "csr->dense", .forward = edges}};

/* ---- jitter(x): each value times a random factor, which is saved --------------------------- */

HOOK(jitter) {
    for (int64_t i = 0; i < call->inputs[0]->count; i++) {
        const double factor = opdock_uniform(res->random_key, i);
        opdock_set_value(call->outputs[0], i, factor * opdock_value(call->inputs[0], i));
        opdock_set_value(call->outputs[1], i, factor);
    }
    return OPDOCK_OK;
}

HOOK(jitter_backward) {
    MXTensor *dx = call->input_grads[0];
    const MXTensor *factors = call->outputs[1];
    EXPECT(!call->output_grads[1] &&
           opdock_value(factors, 0) == opdock_uniform(res->random_key, 0));
    if (dx->stype == OPDOCK_ROW_SPARSE) {
        OPDOCK_TRY(res->alloc_sparse(res, dx, dx->shape[0]));
        for (int64_t row = 0; row < dx->shape[0]; row++) {
            opdock_set_index(dx->sparse->indices, dx->sparse->index_dtype, row, row);
        }
    }
    for (int64_t i = 0; i < dx->count; i++) {
        opdock_set_value(dx, i, opdock_value(factors, i) * opdock_value(call->output_grads[0], i));
    }
    return OPDOCK_OK;
}

static const OpdockArgDef jitter_inputs[] = {
    {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_ROW_SPARSE_GRAD}};
static const OpdockArgDef jitter_outputs[] = {{.name = "y"},
                                              {.name = "factors", .flags = OPDOCK_ARG_SAVED}};
static const OpdockKernelDef jitter_kernels[] = {{.signature = "dense->dense...",
                                                  .dtypes = "float64",
                                                  .forward = jitter,
                                                  .backward = jitter_backward}};

/* ---- The plugin ---------------------------------------------------------------------------- */

static const OpdockOpDef ops[] = {
    {.name = "echo",
     .doc = "Echoes.",
     .user = &echo_user,
     OPDOCK_LIST(outputs, one_output),
     OPDOCK_LIST(attrs, echo_attrs),
     OPDOCK_LIST(kernels, echo_kernels),
     .parseAttrs = echo_parse,
     .inferShape = echo_shape,
     .inferType = infer_float64,
     .inferSType = echo_storage,
     .samples = "status=0"},
    {.name = "accumulate",
     .flags = OPDOCK_OP_TEXT_ATTRS,
     .user = &live_states,
     OPDOCK_LIST(inputs, accumulate_inputs),
     OPDOCK_LIST(kernels, accumulate_kernels),
     .parseAttrs = accumulate_parse,
     .inferShape = accumulate_shape,
     .createOpState = create_counter,
     .destroyOpState = destroy_counter},
    {.name = "copy",
     OPDOCK_LIST(inputs, copy_inputs),
     OPDOCK_LIST(outputs, one_output),
     OPDOCK_LIST(kernels, copy_kernels),
     .inferSType = keep_storage,
     .samples = "x=csr|csc:float32|float64[m,n*2+1]{m}(-1,1) n=1|2\nint32[k](0,k+9)!"},
    {.name = "nonzero",
     OPDOCK_LIST(inputs, nonzero_inputs),
     OPDOCK_LIST(outputs, nonzero_outputs),
     OPDOCK_LIST(kernels, nonzero_kernels),
     .inferShape = nonzero_shape},
    {.name = "edges",
     .user = &cache_fills,
     OPDOCK_LIST(inputs, edges_inputs),
     OPDOCK_LIST(outputs, one_output),
     OPDOCK_LIST(kernels, edges_kernels),
     .inferShape = edges_shape,
     .inferType = infer_float64},
    {.name = "jitter",
     .flags = OPDOCK_OP_RANDOM | OPDOCK_OP_ZERO_IS_ABSENT,
     OPDOCK_LIST(inputs, jitter_inputs),
     OPDOCK_LIST(outputs, jitter_outputs),
     OPDOCK_LIST(kernels, jitter_kernels)},
};

const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor, const char **refusal) {
    static const OpdockPluginDef def = {.struct_size = sizeof def,
                                        .abi_major = OPDOCK_ABI_MAJOR,
                                        .abi_minor = OPDOCK_ABI_MINOR,
                                        .name = "plugin",
                                        .version = "1.2.3",
                                        .doc = "Uses everything.",
                                        OPDOCK_LIST(ops, ops)};
    *refusal = getenv("PLUGIN_REFUSES");
    return abi_major == 1 && !*refusal ? &def : NULL;
}
