/* A program that uses all of ABI 1.0's host.h, on the plugins beside it. It stops at the first
 * wrong result. Its CUDA driver must have two devices. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <opdock/host.h>
#include <opdock/plugin.h>

#define LIST(Type, ...) ((Type[]){__VA_ARGS__})
#define SAME(text, expected) ((text) && strcmp(text, expected) == 0)
#define VIEW(tensor) opdock_tensor_view(tensor)
#define CHECK(condition) check(condition, __LINE__, #condition)
#define OK(call) CHECK((call) == OPDOCK_OK)
#define FAILS(call, status, text)                                                                  \
    CHECK((call) == (status) && error.code == (status) && strstr(error.message, text))
#define HOLDS(tensor, ...)                                                                         \
    CHECK(holds(tensor, LIST(double, __VA_ARGS__), sizeof LIST(double, __VA_ARGS__)))

static OpdockHost *host;
static OpdockPlugin *plugin;
static OpdockError error;

static void check(bool condition, int line, const char *text) {
    if (!condition) {
        (void)fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, text, error.message);
        exit(1);
    }
}

/* ---- What the host calls back, each with a counter as its context -------------------------- */

static struct Counts {
    int warnings, releases, tasks;
    atomic_size_t bytes, gpu_bytes;
} counts;

static void *driver, *stream, *pool;
#define DRIVER(name, Parameters, ...)                                                              \
    CHECK(((int(*) Parameters)dlsym(driver, name))(__VA_ARGS__) == 0)

static void count_warning(void *context, const char *message) {
    ((struct Counts *)context)->warnings += strstr(message, "plugin.") != NULL;
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
    ((struct Counts *)context)->bytes += bytes;
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void deallocate(void *context, void *block, size_t bytes) {
    ((struct Counts *)context)->bytes -= bytes;
    free(block);
}

static void *allocate_gpu(void *context, int32_t device_id, void *on, size_t bytes) {
    void *block = NULL;
    CHECK(device_id == 1 && on == stream);
    DRIVER("cuMemAllocFromPoolAsync", (void **, size_t, void *, void *), &block, bytes, pool, on);
    ((struct Counts *)context)->gpu_bytes += bytes;
    return block;
}

static void deallocate_gpu(void *context, int32_t device_id, void *on, void *block, size_t bytes) {
    DRIVER("cuMemFreeAsync", (void *, void *), block, on);
    ((struct Counts *)context)->gpu_bytes -= bytes;
}

static void count_release(void *counter) {
    ++*(int *)counter;
}

static void run_tasks(void *counter, int64_t count, OpdockTask task, void *arg) {
    for (; count-- > 0; ++*(int *)counter) {
        task(arg, count, (int32_t)(count + 1));
    }
}

/* ---- Tensors and calls, all released at the end -------------------------------------------- */

static OpdockTensor *tensors[512];
static OpdockBinding *bindings[32];
static size_t num_tensors, num_bindings;

static OpdockTensor **fresh(size_t count) {
    num_tensors += count;
    return &tensors[num_tensors - count];
}
#define MAKE(function, ...)                                                                        \
    ({                                                                                             \
        OpdockTensor **slot = fresh(1);                                                            \
        OK(function(__VA_ARGS__, slot, &error));                                                   \
        *slot;                                                                                     \
    })

static OpdockTensor *filled(int32_t ndim, const int64_t *shape, const double *values) {
    OpdockTensor *tensor = MAKE(opdock_tensor_zeros, host, OPDOCK_FLOAT64, ndim, shape);
    memcpy(VIEW(tensor)->data, values, VIEW(tensor)->count * sizeof *values);
    return tensor;
}
#define MATRIX(rows, columns, ...)                                                                 \
    filled(2, LIST(int64_t, rows, columns), LIST(double, __VA_ARGS__))
#define VECTOR(length, ...) filled(1, LIST(int64_t, length), LIST(double, __VA_ARGS__))

/* Of shape 2x3. */
static OpdockTensor *sparse(OpdockTensor *values, OpdockEntries entries) {
    entries.struct_size = sizeof entries;
    entries.ndim = 2;
    entries.shape = LIST(int64_t, 2, 3);
    entries.index_dtype = OPDOCK_INT32;
    return MAKE(opdock_tensor_sparse, host, &entries, values);
}
#define SPARSE(values, ...) sparse(values, (OpdockEntries){__VA_ARGS__})
#define INTS(...) LIST(int32_t, __VA_ARGS__)

static bool holds(OpdockTensor *tensor, const double *values, size_t bytes) {
    const MXTensor *dense = VIEW(MAKE(opdock_tensor_to_dense, tensor));
    return dense->count * sizeof *values == bytes && memcmp(dense->data, values, bytes) == 0;
}

static OpdockBinding *binding; /* the latest */

/* Binds an operator, with one attribute or none, and describes a call of it. */
static OpdockInvocation call_of(const char *name, const char *attr, uint32_t count,
                                OpdockTensor *const *inputs) {
    OK(opdock_bind(plugin, name, &attr, attr != NULL, &binding, &error));
    bindings[num_bindings++] = binding;
    const uint32_t num_outputs = opdock_binding_op(binding)->outputs_count;
    return (OpdockInvocation){.struct_size = sizeof(OpdockInvocation),
                              .inputs = inputs,
                              .outputs = fresh(num_outputs),
                              .num_inputs = count,
                              .num_outputs = num_outputs};
}

static OpdockStatus forward(OpdockInvocation *call) {
    call->outputs = fresh(call->num_outputs);
    return opdock_forward(binding, call, &error);
}

static OpdockTensor *gradient(const OpdockInvocation *call, OpdockTensor *output_grad,
                              uint8_t form) {
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = LIST(OpdockTensor *, output_grad, NULL),
                                       .wanted = &form,
                                       .input_grads = fresh(1)};
    OK(opdock_backward(binding, call, &gradients, &error));
    return gradients.input_grads[0];
}

/* ---- The checks ---------------------------------------------------------------------------- */

static void check_names(void) {
    const OpdockStorage stypes[] = {OPDOCK_DENSE, OPDOCK_ROW_SPARSE, OPDOCK_CSR, OPDOCK_CSC};
    const char *const names[] = {"dense", "row_sparse", "csr", "csc"};
    for (size_t i = 0; i < 4; i++) {
        CHECK(SAME(opdock_storage_name(stypes[i]), names[i]) &&
              opdock_storage_named(names[i]) == stypes[i]);
    }
    const OpdockDeviceType cpu = OPDOCK_CPU;
    const OpdockIsa baseline = OPDOCK_ISA_BASELINE;
    CHECK(SAME(opdock_device_name(cpu), "cpu") && SAME(opdock_device_name(OPDOCK_CUDA), "cuda"));
    CHECK(SAME(opdock_isa_name(baseline), "baseline") &&
          SAME(opdock_isa_name(OPDOCK_ISA_AVX2), "avx2") &&
          SAME(opdock_isa_name(OPDOCK_ISA_AVX512), "avx512"));
    CHECK(!opdock_dtype_name(0) && opdock_dtype_named("") == 0 && opdock_storage_named("") == -1);
    CHECK(strtol(opdock_version(), NULL, 10) >= 1);
    const OpdockRandomBits bits = opdock_philox(0, 0, 0); /* Random123's known answer */
    CHECK(bits.word[0] == 0x6627E8D5 && bits.word[3] == 0x9B00DBD8);
}

static void check_loading(void) {
    const char *folder = opdock_host_plugin_folders(host)[0];
    OK(opdock_plugin_load(host, "plugin", &plugin, &error));
    CHECK(strstr(opdock_plugin_path(plugin), folder) && counts.warnings == 2); /* skipped kernels */

    OpdockPlugin *other = NULL;
    void *library = dlopen(opdock_plugin_path(plugin), RTLD_NOW);
    const OpdockPluginEntry entry = (OpdockPluginEntry)dlsym(library, "opdock_plugin");
    OK(opdock_plugin_register(host, entry(1, 0, &(const char *){NULL}), count_release,
                              &counts.releases, &other, &error));
    CHECK(!opdock_plugin_path(other) && counts.releases == 0);
    opdock_plugin_release(other);
    CHECK(counts.releases-- == 1 && dlclose(library) == 0);

    OK(opdock_plugin_load(host, "opdock/adapters/adapter.so", &other, &error));
    CHECK(SAME(opdock_plugin_def(other)->name, "foreign"));
    opdock_plugin_release(other);

    FAILS(opdock_plugin_load(host, "absent", &other, &error), OPDOCK_NOT_FOUND, "absent");
    CHECK(setenv("PLUGIN_REFUSES", "not today", 1) == 0);
    FAILS(opdock_plugin_load(host, "plugin", &other, &error), OPDOCK_UNSUPPORTED, "not today");
}

static void check_descriptors(void) {
    const OpdockPluginDef *def = opdock_plugin_def(plugin);
    CHECK(SAME(def->name, "plugin") && SAME(def->version, "1.2.3") &&
          SAME(def->doc, "Uses everything."));
    CHECK(def->flags == 0 && def->abi_major == 1 && def->ops_count == 6);
    const OpdockOpDef *echo = NULL;
    OK(opdock_plugin_op(plugin, "echo", &echo, &error));
    CHECK(echo == def->ops && SAME(echo->doc, "Echoes.") && SAME(echo->samples, "status=0"));
    CHECK(SAME(echo->attrs->doc, "A flag.") && echo->kernels_count == 1);
    const uint32_t types[] = {OPDOCK_ATTR_BOOL,   OPDOCK_ATTR_INT,    OPDOCK_ATTR_FLOAT,
                              OPDOCK_ATTR_CHOICE, OPDOCK_ATTR_STRING, OPDOCK_ATTR_INT_LIST};
    for (size_t i = 0; i < 6; i++) {
        CHECK(OPDOCK_AT(echo, attrs, i)->type == types[i]);
    }
    CHECK(SAME(OPDOCK_AT(def, ops, 1)->inputs->doc, "The sum so far."));
    const OpdockKernelDef *sum = OPDOCK_AT(def, ops, 1)->kernels;
    const OpdockKernelDef *nonzero = OPDOCK_AT(def, ops, 3)->kernels;
    CHECK(opdock_kernel_allows(sum, OPDOCK_INPUT, 5, OPDOCK_DENSE, OPDOCK_FLOAT32) ==
          OPDOCK_SHARED_DTYPE);
    CHECK(opdock_kernel_allows(nonzero, OPDOCK_OUTPUT, 0, OPDOCK_CSR, OPDOCK_FLOAT64) ==
          OPDOCK_OWN_DTYPE);
    CHECK(!opdock_kernel_allows(nonzero, OPDOCK_INPUT, 0, OPDOCK_CSR, OPDOCK_FLOAT64));
}

static void check_attributes_and_failures(void) {
    OK(opdock_host_set_threads(host, 3, &error));
    CHECK(opdock_host_threads(host) == 3);
    OpdockInvocation call = call_of("echo", "status=0", 0, NULL);
    call.isa = -1;
    OK(forward(&call));
    HOLDS(call.outputs[0], 1, 0, 1, 0.2, 'o', -3, OPDOCK_ISA_BASELINE, 3);
    CHECK(SAME(call.kernel->name, "kept") && call.isa == OPDOCK_ISA_BASELINE && !call.fell_back);

    const char *attrs[] = {"flag=false", "mode=max",      "limit=5", "rate=4",
                           "label=xy",   "sizes=[0,0,9]", "status=0"};
    OK(opdock_bind(plugin, "echo", attrs, 7, &binding, &error));
    OK(opdock_forward(binding, &call, &error)); /* into the output that it has by now */
    HOLDS(call.outputs[0], 0, 2, 0, 8, 'y', 9, OPDOCK_ISA_BASELINE, 3);
    opdock_binding_release(binding);
    FAILS(opdock_bind(plugin, "echo", attrs, 6, &binding, &error), OPDOCK_INVALID, "status");
    FAILS(opdock_bind(plugin, "echo", LIST(const char *, "status=8"), 1, &binding, &error),
          OPDOCK_INVALID, "[0,8)");

    const OpdockStatus codes[] = {OPDOCK_FAILED,      OPDOCK_INVALID,   OPDOCK_NO_MEMORY,
                                  OPDOCK_UNSUPPORTED, OPDOCK_NOT_FOUND, OPDOCK_BAD_PLUGIN,
                                  OPDOCK_DEVICE_ERROR};
    for (int i = 0; i < 7; i++) {
        char attr[] = "status=0";
        attr[7] = (char)('1' + i);
        call = call_of("echo", attr, 0, NULL);
        FAILS(forward(&call), codes[i], "plugin.echo: as asked");
    }
}

static void check_state_and_arrays(void) {
    static double values[] = {1, 2, 3, 4};
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 2,
                               .shape = LIST(int64_t, 2, 2),
                               .strides = LIST(int64_t, 8, 16),
                               .data = values,
                               .dtype = OPDOCK_FLOAT64,
                               .release = count_release,
                               .owner = &counts.releases};
    OpdockArray read_only = array;
    read_only.strides = NULL;
    read_only.flags = OPDOCK_ARRAY_READ_ONLY;
    OpdockTensor *inputs[] = {MATRIX(2, 2, 0, 0, 0, 10), NULL,
                              MAKE(opdock_tensor_wrap, host, &array)};
    OpdockInvocation call = call_of("accumulate", "terms=3", 3, inputs);
    const OpdockOpDef *op = opdock_binding_op(binding);
    CHECK(op->inputs_count == 4 && op->outputs->flags == OPDOCK_ARG_UNREAD);
    OK(forward(&call));
    OK(forward(&call));
    HOLDS(inputs[0], 2, 6, 4, 18);
    HOLDS(call.outputs[0], 2);
    inputs[0] = MAKE(opdock_tensor_wrap, host, &read_only);
    FAILS(forward(&call), OPDOCK_INVALID, "read-only");
    inputs[1] = MATRIX(1, 2, 0, 0);
    FAILS(forward(&call), OPDOCK_INVALID, "x is 1x2");

    const int *live_states = op->user;
    CHECK(*live_states == 1);
    opdock_binding_release(bindings[--num_bindings]);
    CHECK(*live_states == 0);
}

static void check_dtypes(void) {
    static const struct {
        const char *name;
        OpdockDType dtype;
        int64_t bytes;
    } all[] = {{"int8", OPDOCK_INT8, 1},
               {"int16", OPDOCK_INT16, 2},
               {"int32", OPDOCK_INT32, 4},
               {"int64", OPDOCK_INT64, 8},
               {"uint8", OPDOCK_UINT8, 1},
               {"uint16", OPDOCK_UINT16, 2},
               {"uint32", OPDOCK_UINT32, 4},
               {"uint64", OPDOCK_UINT64, 8},
               {"float16", OPDOCK_FLOAT16, 2},
               {"float32", OPDOCK_FLOAT32, 4},
               {"float64", OPDOCK_FLOAT64, 8},
               {"bfloat16", OPDOCK_BFLOAT16, 2},
               {"complex64", OPDOCK_COMPLEX64, 8},
               {"complex128", OPDOCK_COMPLEX128, 16},
               {"bool", OPDOCK_BOOL, 1}};
    OpdockTensor *x = NULL;
    OpdockInvocation call = call_of("copy", NULL, 1, &x);
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        CHECK(SAME(opdock_dtype_name(all[i].dtype), all[i].name) &&
              opdock_dtype_named(all[i].name) == all[i].dtype);
        x = MAKE(opdock_tensor_zeros, host, all[i].dtype, OPDOCK_MAX_RANK,
                 LIST(int64_t, 1, 1, 1, 1, 1, 1, 1, 1));
        memset(VIEW(x)->data, 1, all[i].bytes);
        OK(forward(&call));
        const MXTensor *y = VIEW(call.outputs[0]);
        CHECK(y->dtype == all[i].dtype && memcmp(y->data, VIEW(x)->data, all[i].bytes) == 0);
    }
}

static void check_storage_types(void) {
    OpdockTensor *x = SPARSE(VECTOR(3, 1, 2, 4), .stype = OPDOCK_CSR, .count = 3,
                             .rows = INTS(1, 0, 1), .columns = INTS(2, 1, 2));
    OpdockInvocation call = call_of("copy", NULL, 1, &x);
    OK(forward(&call));
    HOLDS(call.outputs[0], 0, 2, 0, 0, 0, 5);
    OpdockTensor *pattern = x;
    x = MAKE(opdock_tensor_with_values, pattern, NULL);
    HOLDS(gradient(&call, MATRIX(2, 3, 1, 2, 3, 4, 5, 6), OPDOCK_GRAD_LIKE_INPUT), 0, 2, 0, 0, 0,
          6);
    CHECK(!gradient(&call, NULL, OPDOCK_GRAD_NONE));

    x = MAKE(opdock_tensor_with_values, pattern, VECTOR(2, 7, 8));
    *fresh(1) = opdock_tensor_retain(x);
    x = MAKE(opdock_tensor_transposed, x);
    OK(forward(&call));
    CHECK(VIEW(call.outputs[0])->stype == OPDOCK_CSC);
    HOLDS(call.outputs[0], 0, 0, 7, 0, 0, 8);

    x = SPARSE(MATRIX(1, 3, 1, 2, 3), .stype = OPDOCK_ROW_SPARSE, .count = 1, .indices = INTS(1),
               .flags = OPDOCK_ENTRIES_INDEX64);
    CHECK(VIEW(x)->sparse->index_dtype == OPDOCK_INT64);
    OK(forward(&call));
    HOLDS(call.outputs[0], 0, 0, 0, 1, 2, 3);
}

static void check_sizing_and_inference(void) {
    OpdockTensor *x = MATRIX(2, 3, 0, 4, 5, 6, 0, 0);
    OpdockInvocation call = call_of("nonzero", NULL, 1, &x);
    OK(forward(&call));
    const MXSparse *made = VIEW(call.outputs[0])->sparse;
    CHECK(made->index_dtype == OPDOCK_INT32 && made->nnz == 3);
    HOLDS(call.outputs[0], 0, 4, 5, 6, 0, 0);
    HOLDS(call.outputs[1], 4, 5, 6);

    MXTensor like = *VIEW(x);
    like.shape = LIST(int64_t, OPDOCK_UNKNOWN, 9);
    x = MAKE(opdock_tensor_outline, host, &like);
    call.outputs = fresh(2);
    OK(opdock_infer(binding, &call, &error));
    const OpdockShapeText shape = opdock_shape_text(VIEW(call.outputs[0]));
    CHECK(strcmp(shape.text, "?x9") == 0 && VIEW(call.outputs[0])->stype == OPDOCK_CSR);
}

static void check_graphs_and_threads(void) {
    OpdockTensor *graph = SPARSE(NULL, .stype = OPDOCK_CSR, .count = 5, .rows = INTS(1, 0, 1, 0, 1),
                                 .columns = INTS(2, 1, 2, 2, 0), .flags = OPDOCK_ENTRIES_GRAPH);
    OpdockInvocation call = call_of("edges", NULL, 1, &graph);
    const int *cache_fills = opdock_binding_op(binding)->user;
    OK(forward(&call));
    HOLDS(call.outputs[0], 12, 1, 12, 2, 10);
    call.executor = &(OpdockExecutor){.struct_size = sizeof(OpdockExecutor),
                                      .num_workers = 4,
                                      .run = run_tasks,
                                      .context = &counts.tasks};
    OK(forward(&call));
    HOLDS(call.outputs[0], 12, 1, 12, 2, 10);
    CHECK(counts.tasks == 3 && *cache_fills == 1);

    static const int32_t indptr[] = {0, 1, 2};
    static const int32_t indices[] = {2, 1};
    graph = SPARSE(NULL, .stype = OPDOCK_CSR, .count = 2, .indptr = indptr, .indices = indices,
                   .flags = OPDOCK_ENTRIES_GRAPH | OPDOCK_ENTRIES_BORROW);
    OK(forward(&call));
    HOLDS(call.outputs[0], -2, -11);
}

static void check_randomness_and_fallback(void) {
    OpdockTensor *x = MATRIX(1, 2, 1, 2);
    OpdockInvocation call = call_of("jitter", NULL, 1, &x);
    opdock_host_set_seed(host, 5);
    OK(forward(&call));
    const uint64_t key = call.random_key;
    const double first = opdock_uniform(key, 0);
    const double second = opdock_uniform(key, 1);
    HOLDS(call.outputs[0], first, 2 * second);
    OpdockTensor *dx = gradient(&call, MATRIX(1, 2, 4, 1), OPDOCK_GRAD_ROW_SPARSE);
    CHECK(VIEW(dx)->stype == OPDOCK_ROW_SPARSE);
    HOLDS(dx, 4 * first, second);
    CHECK(forward(&call) == OPDOCK_OK && call.random_key != key);
    opdock_host_set_seed(host, 5);
    CHECK(forward(&call) == OPDOCK_OK && call.random_key == key);

    x = SPARSE(VECTOR(1, 1), .stype = OPDOCK_CSC, .count = 1, .rows = INTS(0), .columns = INTS(1));
    FAILS(forward(&call), OPDOCK_UNSUPPORTED, "no kernel");
    call.flags = OPDOCK_ALLOW_FALLBACK | OPDOCK_USE_RANDOM_KEY;
    counts.warnings = 0;
    OK(forward(&call));
    HOLDS(call.outputs[0], 0, second, 0, 0, 0, 0);
    CHECK(call.fell_back == 1 && counts.warnings == 1);
}

static void open_stream(void) {
    void *context = NULL;
    int device = 0;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(driver);
    DRIVER("cuInit", (unsigned), 0);
    DRIVER("cuDeviceGet", (int *, int), &device, 1);
    DRIVER("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
    DRIVER("cuCtxPushCurrent_v2", (void *), context);
    const int32_t pinned_on_device_1[22] = {1, 0, 1, 1}; /* a CUmemPoolProps */
    DRIVER("cuMemPoolCreate", (void **, const void *), &pool, pinned_on_device_1);
    DRIVER("cuStreamCreate", (void **, unsigned), &stream, 1);
    DRIVER("cuCtxPopCurrent_v2", (void **), &context);
}

#define TO_GPU(tensor) to_device(tensor, OPDOCK_CUDA, 1)
#define TO_CPU(tensor) to_device(tensor, OPDOCK_CPU, 0)
static OpdockTensor *to_device(OpdockTensor *tensor, OpdockDeviceType type, int32_t id) {
    return MAKE(opdock_tensor_to_device, tensor, type, id, stream);
}

static void check_cxx_and_gpus(void) {
    opdock_plugin_release(plugin);
    OK(opdock_plugin_load(host, "twice", &plugin, &error));
    OpdockTensor *x = VECTOR(2, 1, 2);
    OpdockInvocation call = call_of("twice", NULL, 1, &x);
    OK(forward(&call));
    HOLDS(call.outputs[0], 2, 4);
    x = VECTOR(2, 1, -2);
    FAILS(forward(&call), OPDOCK_FAILED, "x is negative");

    open_stream();
    call.stream = stream;
    call.device_type = OPDOCK_CUDA;
    call.device_id = 1;
    FAILS(forward(&call), OPDOCK_INVALID, "cuda:1");
    x = TO_GPU(x);
    FAILS(forward(&call), OPDOCK_FAILED, "x is negative");
    const MXTensor *there = VIEW(TO_GPU(VECTOR(2, 3, 4)));
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 1,
                               .shape = there->shape,
                               .data = there->data,
                               .dtype = there->dtype,
                               .device_type = there->device_type,
                               .device_id = there->device_id,
                               .stream = stream};
    x = MAKE(opdock_tensor_wrap, host, &array);
    OK(forward(&call));
    OK(opdock_stream_synchronize(host, OPDOCK_CUDA, 1, stream, &error));
    HOLDS(TO_CPU(call.outputs[0]), 6, 8);

    OpdockTensor *ids = MAKE(opdock_tensor_zeros, host, OPDOCK_INT32, 1, there->shape);
    opdock_set_index(VIEW(ids)->data, OPDOCK_INT32, 0, 1);
    const void *on_gpu = VIEW(TO_GPU(ids))->data;
    x = SPARSE(x, .stype = OPDOCK_CSR, .count = 2, .rows = on_gpu, .columns = on_gpu,
               .device_type = OPDOCK_CUDA, .device_id = 1, .stream = stream);
    HOLDS(TO_CPU(x), 4, 0, 0, 0, 3, 0);
}

int main(void) {
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .isa = "baseline",
                                       .pool_bytes = -1,
                                       .log = count_warning,
                                       .allocate = allocate,
                                       .deallocate = deallocate,
                                       .context = &counts,
                                       .allocate_gpu = allocate_gpu,
                                       .deallocate_gpu = deallocate_gpu};
    OK(opdock_host_create(&options, &host, &error));
    check_names();
    check_loading();
    check_descriptors();
    check_attributes_and_failures();
    check_state_and_arrays();
    check_dtypes();
    check_storage_types();
    check_sizing_and_inference();
    check_graphs_and_threads();
    check_randomness_and_fallback();
    check_cxx_and_gpus();

    opdock_host_release(host);
    opdock_plugin_release(plugin);
    while (num_bindings) {
        opdock_binding_release(bindings[--num_bindings]);
    }
    CHECK(counts.bytes > 0 && counts.gpu_bytes > 0 && counts.releases == 0);
    while (num_tensors) {
        opdock_tensor_release(tensors[--num_tensors]);
    }
    CHECK(counts.bytes == 0 && counts.gpu_bytes == 0 && counts.releases == 2);
    return puts("all is as ABI 1.0 promised") < 0;
}
