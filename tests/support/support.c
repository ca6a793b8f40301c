#include "support.h"

#include <dirent.h>

OpdockHost *host;
OpdockError error;
char logged[4096];

static uint64_t drawn;

enum Sort { BYTES, TENSOR, BINDING, PLUGIN };
static struct Owned {
    struct Owned *next;
    enum Sort sort;
    void *thing;
} * owned;

static void *own(enum Sort sort, void *thing) {
    struct Owned *entry = malloc(sizeof *entry);
    if (!entry || (sort == BYTES && !thing)) {
        abort();
    }
    *entry = (struct Owned){owned, sort, thing};
    owned = entry;
    return thing;
}

static void *scratch(size_t count, size_t item_size) {
    return own(BYTES, calloc(count + 1, item_size));
}

static void log_line(void *context, const char *message) {
    const size_t used = strlen(logged);
    (void)snprintf(logged + used, sizeof logged - used, "%s\n", message);
}

int count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder)) {
        count++;
    }
    (void)closedir(folder);
    return count;
}

int set_up_host(void **state) {
    const OpdockHostOptions options = {.struct_size = sizeof options, .log = log_line};
    logged[0] = '\0';
    drawn = 0;
    return opdock_host_create(&options, &host, &error);
}

int tear_down_host(void **state) {
    opdock_host_release(host);
    while (owned) {
        struct Owned *entry = owned;
        owned = entry->next;
        free(entry->sort == BYTES ? entry->thing : NULL);
        opdock_tensor_release(entry->sort == TENSOR ? entry->thing : NULL);
        opdock_binding_release(entry->sort == BINDING ? entry->thing : NULL);
        opdock_plugin_release(entry->sort == PLUGIN ? entry->thing : NULL);
        free(entry);
    }
    return 0;
}

void check_status(OpdockStatus status, OpdockStatus expected, const char *text, const char *file,
                  int line) {
    if (status != expected || (status && (error.code != status || !strstr(error.message, text)))) {
        print_error("expected status %d with \"%s\", got %d: %s\n", expected, text, status,
                    status ? error.message : "");
        _fail(file, line);
    }
}

int64_t random_below(int64_t limit) {
    return (int64_t)(opdock_uniform(20261, (int64_t)drawn++) * (double)limit);
}

/* ---- Tensors ------------------------------------------------------------------------------- */

OpdockTensor *keep(OpdockTensor *tensor) {
    return own(TENSOR, tensor);
}

OpdockTensor *zeros(OpdockDType dtype, int32_t ndim, const int64_t *shape) {
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_zeros(host, dtype, ndim, shape, &tensor, &error));
    return keep(tensor);
}

OpdockTensor *matrix(int64_t rows, int64_t columns, const double *values) {
    OpdockTensor *tensor = zeros(OPDOCK_FLOAT64, 2, (int64_t[]){rows, columns});
    memcpy(VIEW(tensor)->data, values, rows * columns * sizeof *values);
    return tensor;
}

OpdockTensor *random_matrix(int64_t rows, int64_t columns) {
    OpdockTensor *tensor = zeros(OPDOCK_FLOAT64, 2, (int64_t[]){rows, columns});
    for (int64_t i = 0; i < rows * columns; i++) {
        opdock_set_value(VIEW(tensor), i, random_below(2) ? (double)random_below(19) - 9 : 0);
    }
    return tensor;
}

OpdockTensor *stored_as(OpdockStorage stype, const OpdockTensor *dense, uint32_t flags) {
    const MXTensor *view = VIEW(dense);
    if (stype == OPDOCK_DENSE) {
        return matrix(view->shape[0], view->shape[1], view->data);
    }
    const bool by_rows = stype == OPDOCK_ROW_SPARSE;
    const int64_t lines = by_rows ? 1 : view->shape[stype == OPDOCK_CSC];
    const int64_t length = by_rows ? view->shape[1] : 1;
    int32_t *indptr = scratch(lines + 1, sizeof *indptr);
    int32_t *indices = scratch(view->count + view->shape[0], sizeof *indices);
    double *values = scratch(view->count, sizeof *values);
    int32_t count = 0;
    for (int64_t line = 0; line < lines; indptr[++line] = count) {
        for (int32_t index = 0; index < view->shape[stype == OPDOCK_CSR]; index++) {
            bool stored = false;
            for (int64_t j = 0; j < length; j++) {
                values[count * length + j] = stype == OPDOCK_CSR ? element(dense, line, index)
                                                                 : element(dense, index, line + j);
                stored |= values[count * length + j] != 0;
            }
            indices[count] = index;
            count += stored;
        }
    }
    OpdockTensor *stored = zeros(OPDOCK_FLOAT64, 1 + by_rows, (int64_t[]){count, length});
    memcpy(VIEW(stored)->data, values, count * length * sizeof *values);
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = view->shape,
                                   .stype = stype,
                                   .index_dtype = OPDOCK_INT32,
                                   .count = count,
                                   .indptr = by_rows ? NULL : indptr,
                                   .indices = indices,
                                   .flags = flags};
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_sparse(host, &entries, flags & OPDOCK_ENTRIES_GRAPH ? NULL : stored, &tensor,
                            &error));
    return keep(tensor);
}

OpdockTensor *wrap(void *data, int64_t rows, int64_t columns, const int64_t *strides,
                   uint32_t flags) {
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 2,
                               .shape = (int64_t[]){rows, columns},
                               .strides = strides,
                               .data = data,
                               .dtype = OPDOCK_FLOAT64,
                               .flags = flags};
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_wrap(host, &array, &tensor, &error));
    return keep(tensor);
}

double element(const OpdockTensor *tensor, int64_t i, int64_t j) {
    const MXTensor *view = VIEW(tensor);
    const MXSparse *sparse = view->sparse;
    if (!sparse) {
        return opdock_value(view, i * view->shape[1] + j);
    }
    const int64_t line = view->stype == OPDOCK_CSR ? i : j;
    const OpdockDType dtype = sparse->index_dtype;
    const int64_t end =
        sparse->indptr ? opdock_index(sparse->indptr, dtype, line + 1) : sparse->nnz;
    for (int64_t k = sparse->indptr ? opdock_index(sparse->indptr, dtype, line) : 0; k < end; k++) {
        if (opdock_index(sparse->indices, dtype, k) == (view->stype == OPDOCK_CSR ? j : i)) {
            return opdock_value(view, sparse->indptr ? k : k * view->shape[1] + j);
        }
    }
    return 0;
}

void check_equal(const OpdockTensor *actual, const OpdockTensor *expected, const char *file,
                 int line) {
    const int64_t *shape = VIEW(expected)->shape;
    _assert_memory_equal(VIEW(actual)->shape, shape, 2 * sizeof *shape, file, line);
    for (int64_t i = 0; i < shape[0]; i++) {
        for (int64_t j = 0; j < shape[1]; j++) {
            if (element(actual, i, j) != element(expected, i, j)) {
                print_error("element (%" PRId64 ", %" PRId64 ") is %g, not %g\n", i, j,
                            element(actual, i, j), element(expected, i, j));
                _fail(file, line);
            }
        }
    }
}

/* ---- Plugins and calls --------------------------------------------------------------------- */

OpdockPlugin *load_example(const char *name) {
    char path[1024];
    (void)snprintf(path, sizeof path, "%s/example_ops/%s.so", BUILD_FOLDER, name);
    OpdockPlugin *plugin = NULL;
    OK(opdock_plugin_load(host, path, &plugin, &error));
    return own(PLUGIN, plugin);
}

OpdockStatus try_register(const OpdockOpDef *op, OpdockPlugin **plugin) {
    const OpdockPluginDef def = {.struct_size = sizeof def,
                                 .abi_major = OPDOCK_ABI_MAJOR,
                                 .abi_minor = OPDOCK_ABI_MINOR,
                                 .name = "test",
                                 .version = "1.0.0",
                                 .ops = op,
                                 .ops_count = 1,
                                 .ops_stride = sizeof *op};
    OpdockPlugin *made = NULL;
    const OpdockStatus status = opdock_plugin_register(host, &def, NULL, NULL, &made, &error);
    *(plugin ?: &made) = own(PLUGIN, made);
    return status;
}

OpdockStatus try_bind_named(OpdockPlugin *plugin, const char *name, const char *attrs,
                            OpdockBinding **binding) {
    const char *words[16];
    size_t count = 0;
    for (char *rest = own(BYTES, strdup(attrs)); rest && *rest;) {
        words[count++] = strsep(&rest, " ");
    }
    OpdockBinding *made = NULL;
    const OpdockStatus status = opdock_bind(plugin, name, words, count, &made, &error);
    *(binding ?: &made) = own(BINDING, made);
    return status;
}

OpdockStatus try_bind(OpdockPlugin *plugin, const char *attrs, OpdockBinding **binding) {
    return try_bind_named(plugin, opdock_plugin_def(plugin)->ops->name, attrs, binding);
}

OpdockBinding *bind_plugin(OpdockPlugin *plugin, const char *attrs) {
    OpdockBinding *binding = NULL;
    OK(try_bind(plugin, attrs, &binding));
    return binding;
}

OpdockBinding *bind_op(const OpdockOpDef *op, const char *attrs) {
    OpdockPlugin *plugin = NULL;
    OK(try_register(op, &plugin));
    return bind_plugin(plugin, attrs);
}

Unary *unary(const char *signature, OpdockHook forward_hook) {
    Unary *made = scratch(1, sizeof *made);
    *made = (Unary){.op = {.name = "op",
                           .inputs = &made->input,
                           .inputs_count = 1,
                           .inputs_stride = sizeof made->input,
                           .outputs = &made->output,
                           .outputs_count = 1,
                           .outputs_stride = sizeof made->output,
                           .kernels = &made->kernel,
                           .kernels_count = 1,
                           .kernels_stride = sizeof made->kernel},
                    .kernel = {.signature = signature, .forward = forward_hook},
                    .input = {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE},
                    .output = {.name = "y"}};
    return made;
}

OpdockStatus copy_forward(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    if (x->sparse) {
        OPDOCK_TRY(res->share_pattern(res, call->outputs[0], x));
    }
    memcpy(call->outputs[0]->data, x->data, x->count * OPDOCK_DTYPE_BYTES(x->dtype));
    return OPDOCK_OK;
}

Call *call_with(OpdockBinding *binding, uint32_t count, OpdockTensor *const *inputs) {
    Call *call = scratch(1, sizeof *call);
    call->binding = binding;
    memcpy(call->inputs, inputs, count * sizeof(OpdockTensor *));
    call->invocation = (OpdockInvocation){.struct_size = sizeof call->invocation,
                                          .inputs = call->inputs,
                                          .num_inputs = count,
                                          .outputs = call->outputs,
                                          .num_outputs = opdock_binding_op(binding)->outputs_count};
    return call;
}

OpdockStatus forward(Call *call) {
    const Call before = *call;
    const OpdockStatus status = opdock_forward(call->binding, &call->invocation, &error);
    for (size_t i = 0; i < COUNT_OF(call->outputs); i++) {
        if (call->outputs[i] != before.outputs[i]) {
            assert_true(status == OPDOCK_OK && !before.outputs[i]);
            keep(call->outputs[i]);
        }
    }
    return status;
}

OpdockStatus backward(Call *call, const char *wanted) {
    uint8_t forms[COUNT_OF(call->inputs)] = {0};
    for (size_t i = 0; wanted[i]; i++) {
        forms[i] = (uint8_t)(wanted[i] - '0');
    }
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = call->output_grads,
                                       .wanted = forms,
                                       .input_grads = call->input_grads};
    memset(call->input_grads, 0, sizeof call->input_grads);
    const OpdockStatus status =
        opdock_backward(call->binding, &call->invocation, &gradients, &error);
    for (size_t i = 0; i < COUNT_OF(call->input_grads); i++) {
        keep(call->input_grads[i]);
    }
    return status;
}

OpdockTensor *result(Call *call) {
    OK(forward(call));
    return call->outputs[0];
}
