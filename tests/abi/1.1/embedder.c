/* A program that uses all that ABI 1.1 added to host.h, on the plugins beside it. It stops at the
 * first wrong result. */
#include <elf.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <opdock/host.h>
#include <opdock/plugin.h>

#define LIST(Type, ...) ((Type[]){__VA_ARGS__})
#define INTS(...) LIST(int32_t, __VA_ARGS__)
#define TENSORS(...) LIST(OpdockTensor *, __VA_ARGS__)
#define SAME(text, expected) ((text) && strcmp(text, expected) == 0)
#define VIEW(tensor) opdock_tensor_view(tensor)
#define CHECK(condition) check(condition, __LINE__, #condition)
#define OK(call) CHECK((call) == OPDOCK_OK)
#define BECAUSE(call, cause) CHECK((call) != OPDOCK_OK && cause_of_error() == (cause))
#define HOLDS(tensor, ...)                                                                         \
    CHECK(holds(tensor, LIST(double, __VA_ARGS__),                                                 \
                sizeof LIST(double, __VA_ARGS__) / sizeof(double)))

static OpdockHost *host;
static OpdockPlugin *plugin;
static OpdockBinding *binding; /* the latest */
static OpdockError error;
static OpdockFacts facts;

static void check(bool condition, int line, const char *text) {
    if (!condition) {
        (void)fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, text, error.message);
        exit(1);
    }
}

static OpdockCause cause_of_error(void) {
    facts = (OpdockFacts){.struct_size = sizeof facts};
    return opdock_error_cause(&error, &facts);
}

/* ---- Tensors and calls, all released at the end -------------------------------------------- */

static OpdockTensor *tensors[1024];
static size_t num_tensors;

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
#define ARRAY(...) (&(OpdockArray){.struct_size = sizeof(OpdockArray), __VA_ARGS__})

static OpdockTensor *filled(OpdockDType dtype, int32_t ndim, const int64_t *shape,
                            const double *values) {
    int64_t count = 1;
    for (int32_t d = 0; d < ndim; d++) {
        count *= shape[d];
    }
    OpdockTensor *tensor =
        MAKE(opdock_tensor_empty, host, ARRAY(.ndim = ndim, .shape = shape, .dtype = dtype));
    for (int64_t i = 0; i < count; i++) {
        opdock_set_value(VIEW(tensor), i, values[i]);
    }
    return tensor;
}
#define VECTOR_OF(dtype, ...)                                                                      \
    filled(dtype, 1, LIST(int64_t, sizeof LIST(double, __VA_ARGS__) / sizeof(double)),             \
           LIST(double, __VA_ARGS__))
#define VECTOR(...) VECTOR_OF(OPDOCK_FLOAT64, __VA_ARGS__)
#define HALVES(...) VECTOR_OF(OPDOCK_FLOAT16, __VA_ARGS__)

/* Views three values from the last to the first. */
static OpdockTensor *reversed(OpdockTensor *vector) {
    return MAKE(opdock_tensor_wrap, host,
                ARRAY(.ndim = 1, .shape = LIST(int64_t, 3), .strides = LIST(int64_t, -8),
                      .data = (double *)VIEW(vector)->data + 2, .dtype = OPDOCK_FLOAT64));
}

/* Makes a 2x3 csr matrix with four entries. */
static OpdockStatus make_sparse(OpdockTensor *values, OpdockEntries entries) {
    entries.struct_size = sizeof entries;
    entries.ndim = 2;
    entries.shape = LIST(int64_t, 2, 3);
    entries.stype = OPDOCK_CSR;
    entries.index_dtype = OPDOCK_INT32;
    entries.count = 4;
    entries.indptr = entries.indptr ? entries.indptr : INTS(0, 3, 4);
    entries.indices = entries.indices ? entries.indices : INTS(0, 1, 2, 1);
    entries.flags |= OPDOCK_ENTRIES_IN_ORDER;
    return opdock_tensor_sparse(host, &entries, values, fresh(1), &error);
}
#define TRY_SPARSE(values, ...) make_sparse(values, (OpdockEntries){__VA_ARGS__})
#define SPARSE(...) (OK(TRY_SPARSE(__VA_ARGS__)), tensors[num_tensors - 1])
#define MATRIX() SPARSE(VECTOR(1, 2, 3, 4), .flags = 0)

static bool holds(OpdockTensor *tensor, const double *values, size_t count) {
    const MXTensor *dense = VIEW(MAKE(opdock_tensor_to_dense, tensor));
    bool same = dense->count == (int64_t)count;
    for (size_t i = 0; same && i < count; i++) {
        same = opdock_value(dense, (int64_t)i) == values[i];
    }
    return same;
}

static void use_plugin(const char *name, OpdockLoadOptions options) {
    options.struct_size = sizeof options;
    opdock_plugin_release(plugin);
    OK(opdock_plugin_load_with(host, name, &options, &plugin, &error));
}

/* Binds an operator, with one attribute or none, and describes a call of it. */
static OpdockInvocation call_of(const char *name, const char *attr, uint32_t count,
                                OpdockTensor *const *inputs) {
    opdock_binding_release(binding);
    OK(opdock_bind(plugin, name, &attr, attr != NULL, &binding, &error));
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

static OpdockTensor *result(OpdockInvocation *call) {
    OK(forward(call));
    return call->outputs[0];
}

/* Gives the first input's gradient, or with `tangents` its curvature. */
static OpdockTensor *gradient(const OpdockInvocation *call, OpdockTensor *output_grad,
                              OpdockTensor *const *tangents, OpdockTensor *target) {
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = &output_grad,
                                       .wanted = LIST(uint8_t, OPDOCK_GRAD_LIKE_INPUT, 0),
                                       .input_grads = fresh(2),
                                       .input_tangents = tangents,
                                       .targets = TENSORS(target, NULL)};
    OK(opdock_backward(binding, call, &gradients, &error));
    return gradients.input_grads[0];
}

static OpdockTensor *tangent(const OpdockInvocation *call, OpdockTensor *const *given) {
    const OpdockTangents tangents = {
        .struct_size = sizeof tangents, .input_tangents = given, .output_tangents = fresh(1)};
    OK(opdock_tangent(binding, call, &tangents, &error));
    return tangents.output_tangents[0];
}

/* ---- What the host calls back -------------------------------------------------------------- */

static struct Notes {
    bool interrupts;
    OpdockRunning running;
    int reclaims, copies[2];
    OpdockTensor *parts[3], *loan;
} notes;

static int32_t interrupted(void *context) {
    struct Notes *own = context;
    own->running.struct_size = sizeof own->running;
    return own->interrupts && opdock_host_running(host, &own->running);
}

static void reclaim_gpu(void *context, int32_t device_id) {
    ((struct Notes *)context)->reclaims += device_id == 1;
}

static void trace(void *context, const char *work, int32_t begins) {
    ((struct Notes *)context)->copies[begins] += SAME(work, "copy");
}

static OpdockStatus allocate(void *context, uint32_t output, uint32_t part,
                             const OpdockArray *outline, void **data, OpdockError *failure) {
    OpdockTensor *array = MAKE(opdock_tensor_empty, host, outline);
    CHECK(output == 0 && part < 3);
    ((struct Notes *)context)->parts[part] = array;
    *data = VIEW(array)->data;
    return OPDOCK_OK;
}

static void *borrow_gpu(void *context, const OpdockArray *outline) {
    return VIEW(((struct Notes *)context)->loan = MAKE(opdock_tensor_empty, host, outline))->data;
}

static void *borrow_misaligned(void *context, const OpdockArray *outline) {
    return (char *)borrow_gpu(context, outline) + 128;
}

/* ---- Derivatives and strides --------------------------------------------------------------- */

static void check_a_linear_operator_and_strides(void) {
    OpdockInvocation call =
        call_of("product", NULL, 2, TENSORS(reversed(VECTOR(3, 2, 1)), reversed(VECTOR(6, 5, 4))));
    const int64_t *last_stride = opdock_binding_op(binding)->user;
    call.trace = trace;
    call.context = &notes;
    HOLDS(result(&call), 4, 10, 18);
    CHECK(*last_stride == -1 && notes.copies[0] == 1 && notes.copies[1] == 1); /* of the first */
    CHECK(VIEW(call.inputs[1])->strides[0] == -1);

    OpdockTensor *target = VECTOR(9, 9, 9);
    HOLDS(gradient(&call, reversed(VECTOR(0, 1, 2)), NULL, target), 8, 5, 0);
    HOLDS(target, 8, 5, 0);
    CHECK(*last_stride == -1);
    HOLDS(tangent(&call, TENSORS(VECTOR(1, 0, 1), VECTOR(0, 1, 1))), 4, 2, 9);
    HOLDS(gradient(&call, VECTOR(1, 2, 3), TENSORS(NULL, VECTOR(7, 8, 9)), NULL), 7, 16, 27);
}

static void check_hooks_and_hints(void) {
    OpdockTensor *x = VECTOR(1, 2);
    OpdockTensor *along = VECTOR(1, 10);
    OpdockInvocation call = call_of("power", "factor=2", 1, &x);
    HOLDS(result(&call), 2, 16);
    HOLDS(tangent(&call, &along), 6, 240);
    HOLDS(gradient(&call, VECTOR(3, 1), &along, NULL), 36, 240);

    call = call_of("monomial", "exponent=2", 1, &x);
    const OpdockOpDef *op = opdock_binding_op(binding);
    CHECK(op->hints == (OPDOCK_HINT_ELEMENTWISE | OPDOCK_HINT_IGNORES_KEY) && !op->linear);
    CHECK(SAME(op->shapes, "[n]->[n]"));
    HOLDS(result(&call), 5, 20);
    HOLDS(tangent(&call, &along), 10, 200);

    const char *const without_curvature[] = {"exponent=0", "exponent=1"};
    for (int i = 0; i < 2; i++) {
        call = call_of("monomial", without_curvature[i], 1, &x);
        op = opdock_binding_op(binding);
        CHECK(i ? SAME(op->linear, "a") : (op->hints & OPDOCK_HINT_PIECEWISE_LINEAR) != 0);
        HOLDS(result(&call), 5, 5 + 5 * i);
        HOLDS(gradient(&call, along, &along, NULL), 0, 0);
    }
}

/* ---- Declarations and shape rules ---------------------------------------------------------- */

static void check_a_declaration(void) {
    const OpdockOpDef *op = NULL;
    OK(opdock_plugin_op(plugin, "marks", &op, &error));
    CHECK(strncmp(op->declaration, "marks(", 6) == 0 && SAME(op->doc, "Has every mark."));
    CHECK(op->flags == (OPDOCK_OP_RANDOM | OPDOCK_OP_ZERO_IS_ABSENT) && SAME(op->linear, "w"));
    const OpdockArgDef *w = OPDOCK_AT(op, inputs, 1);
    CHECK(w->flags == (OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_ROW_SPARSE_GRAD | OPDOCK_ARG_UNREAD));
    CHECK(SAME(w->doc, "Weights.") && op->inputs->flags == OPDOCK_ARG_GRAPH);
    CHECK(OPDOCK_AT(op, inputs, 2)->flags == (OPDOCK_ARG_MUTATED | OPDOCK_ARG_OPTIONAL));
    CHECK(OPDOCK_AT(op, outputs, 1)->flags == OPDOCK_ARG_SAVED && op->attrs_count == 4);
    CHECK(SAME(OPDOCK_AT(op, attrs, 1)->default_value, "a b"));
    CHECK(OPDOCK_AT(op, attrs, 2)->type == OPDOCK_ATTR_INT_LIST);
    CHECK(op->kernels->strided_inputs == 2 && !op->kernels->strided_output_grads);
    CHECK(opdock_kernel_allows(op->kernels, OPDOCK_INPUT, 1, OPDOCK_DENSE, OPDOCK_FLOAT16) &&
          !opdock_kernel_allows(op->kernels, OPDOCK_INPUT, 1, OPDOCK_DENSE, OPDOCK_FLOAT64));
    CHECK(opdock_plugin_def(plugin)->hints == OPDOCK_PLUGIN_HINT_INTERRUPTIBLE);
}

/* The steps are followed for other sizes than the call has. Each token is its own value. */
static const int64_t OTHER_SIZES[3][2] = {{4, 7}, {1, 7}, {6}};
enum { OTHER_NNZ = 11 };

typedef struct Rule {
    int64_t outputs[3][OPDOCK_MAX_RANK], nnz, like, upper, n;
    double lower;
    int equalities, inequalities, choices, batches;
} Rule;

static void take_fact(Rule *rule, int32_t operation, int64_t a, int64_t b, int64_t c) {
    if (operation == OPDOCK_STEP_EQUAL) {
        CHECK(a == b);
        rule->equalities++;
    } else if (operation == OPDOCK_STEP_AT_MOST) {
        CHECK(a <= b);
        rule->inequalities += a == 4 && b == 7;
    } else if (operation == OPDOCK_STEP_CHOSEN_BY) {
        rule->choices += a == 0;
    } else if (operation == OPDOCK_STEP_OUTPUT) {
        rule->outputs[a][b] = c;
    } else if (operation == OPDOCK_STEP_OUTPUT_NNZ && a == 1) {
        rule->nnz = c;
    } else if (operation == OPDOCK_STEP_OUTPUT_PATTERN && a == 1) {
        rule->like = b;
    } else if (operation == OPDOCK_STEP_BATCH && b == 0 && c == 0) {
        rule->batches |= a == OPDOCK_INPUT ? 1 : 2;
    } else if (operation == OPDOCK_STEP_BOUND && c == OPDOCK_BOUND_REAL) {
        memcpy(&rule->lower, &b, sizeof b);
    } else if (operation == OPDOCK_STEP_BOUND && c == (OPDOCK_BOUND_UPPER | OPDOCK_BOUND_OPEN)) {
        rule->upper = a == 2 ? b : 0;
    } else if (operation == OPDOCK_STEP_NAME && c == 1) {
        rule->n = opdock_binding_op(binding)->shapes[b] == 'n' ? a : rule->n;
    }
}

static int64_t take_step(void *rule, int32_t operation, int64_t a, int64_t b, int64_t c) {
    switch (operation) {
    case OPDOCK_STEP_NUMBER:
        return a;
    case OPDOCK_STEP_INPUT:
        return OTHER_SIZES[a][b];
    case OPDOCK_STEP_INPUT_NNZ:
        return OTHER_NNZ;
    case OPDOCK_STEP_ATTR:
        return b;
    case OPDOCK_STEP_ADD:
        return a + b;
    case OPDOCK_STEP_SUB:
        return a - b;
    case OPDOCK_STEP_MUL:
        return a * b;
    case OPDOCK_STEP_DIV:
        return a / b;
    case OPDOCK_STEP_MOD:
        return a % b;
    case OPDOCK_STEP_MIN:
        return a < b ? a : b;
    case OPDOCK_STEP_MAX:
        return a < b ? b : a;
    case OPDOCK_STEP_BROADCAST:
        return a == 1 ? b : a;
    case OPDOCK_STEP_UNKNOWN:
        return b ? -a : 0;
    default:
        take_fact(rule, operation, a, b, c);
        return 0;
    }
}

static void check_a_shape_rule(void) {
    const OpdockSizeStep step = take_step;
    OpdockTensor *inputs[] = {MATRIX(),
                              filled(OPDOCK_FLOAT64, 2, LIST(int64_t, 1, 3), LIST(double, 1, 2, 3)),
                              VECTOR_OF(OPDOCK_INT32, -1, 3)};
    OpdockInvocation call = call_of("sizes", NULL, 3, inputs);
    Rule rule = {.like = -1};
    OK(opdock_infer_sizes(binding, &call, step, &rule, &error));
    const int64_t expected[3][OPDOCK_MAX_RANK] = {{41, 3, 1, 4, 7, 6, OTHER_NNZ}, {4, 7}, {-7}};
    CHECK(memcmp(rule.outputs, expected, sizeof expected) == 0);
    CHECK(rule.nnz == OTHER_NNZ && rule.like == 0 && rule.lower == -1.5 && rule.upper == 7);
    CHECK(rule.n == 7 && rule.equalities && rule.inequalities && rule.choices && !rule.batches);

    BECAUSE(forward(&call), OPDOCK_CAUSE_INTERVAL);
    CHECK(SAME(facts.argument, "ids") && facts.position == 1);
    CHECK(facts.value == 3 && facts.limit == 2);
    inputs[2] = filled(OPDOCK_INT32, 3, LIST(int64_t, 1, 1, 1), LIST(double, 0));
    BECAUSE(forward(&call), OPDOCK_CAUSE_RANK);
    CHECK(SAME(facts.argument, "ids") && facts.value == 3 && facts.limit == 1);

    call = call_of("power", NULL, 1, &inputs[1]);
    OK(opdock_infer_sizes(binding, &call, step, &rule, &error));
    CHECK(rule.batches == 3);
}

/* ---- Tensors and memory -------------------------------------------------------------------- */

static void check_entries(void) {
    BECAUSE(TRY_SPARSE(NULL, .indices = INTS(0, 1, 5, 1)), OPDOCK_CAUSE_INDEX_RANGE);
    CHECK(SAME(facts.array, "indices") && facts.position == 2);
    CHECK(facts.value == 5 && facts.limit == 3 && !facts.argument);
    BECAUSE(TRY_SPARSE(NULL, .indices = INTS(0, 2, 1, 1)), OPDOCK_CAUSE_INDEX_ORDER);
    BECAUSE(TRY_SPARSE(NULL, .indptr = INTS(1, 3, 4)), OPDOCK_CAUSE_INDPTR);

    int32_t changing[] = {0, 1, 2, 1};
    OpdockTensor *a = SPARSE(VECTOR(1, 2, 3, 4), .indices = changing,
                             .flags = OPDOCK_ENTRIES_BORROW | OPDOCK_ENTRIES_VOLATILE);
    changing[3] = 0;
    HOLDS(a, 1, 2, 3, 0, 4, 0);
    OpdockTensor *values = VECTOR(0, 0, 0, 0);
    OK(opdock_tensor_copy_values(a, values, &error));
    HOLDS(values, 1, 2, 3, 4);

    OpdockTensor *outline = MAKE(opdock_tensor_outline, host, VIEW(values));
    const MXTensor *like = VIEW(MAKE(opdock_tensor_with_values, SPARSE(NULL, .flags = 0), outline));
    CHECK(like->dtype == OPDOCK_FLOAT64 && like->sparse->nnz == 4 && !like->data);
}

static void check_constants_and_buffers(void) {
    OpdockTensor *a = MATRIX();
    OpdockTensor *values = VECTOR(1, 2, 3, 4);
    OpdockTensor *constant =
        MAKE(opdock_tensor_wrap, host,
             ARRAY(.ndim = 1, .shape = VIEW(values)->shape, .data = VIEW(values)->data,
                   .dtype = OPDOCK_FLOAT64, .flags = OPDOCK_ARRAY_CONSTANT));
    OpdockTensor *const matrices[] = {MAKE(opdock_tensor_freeze, a),
                                      MAKE(opdock_tensor_with_values, a, constant), a};
    OpdockInvocation call = call_of("doubled", NULL, 1, NULL);
    int64_t *seen = opdock_binding_op(binding)->user;
    for (int i = 0; i < 3; i++) {
        seen[0] = 0;
        call.inputs = &matrices[i];
        HOLDS(result(&call), 2, 4, 6, 0, 8, 0);
        HOLDS(result(&call), 2, 4, 6, 0, 8, 0);
        CHECK(seen[0] == (i < 2 ? 1 : 2) && seen[1] == (i < 2));
    }

    call.allocate = allocate;
    call.context = &notes;
    CHECK(VIEW(result(&call))->data == VIEW(notes.parts[OPDOCK_PART_VALUES])->data);
    HOLDS(notes.parts[OPDOCK_PART_VALUES], 2, 4, 6, 8);
    HOLDS(notes.parts[OPDOCK_PART_INDPTR], 0, 3, 4);
    HOLDS(notes.parts[OPDOCK_PART_INDICES], 0, 1, 2, 1);
    CHECK(VIEW(notes.parts[OPDOCK_PART_INDICES])->dtype == OPDOCK_INT64);
}

static long resident_mebibytes(void) {
    char text[200] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strtol(text + strcspn(text, " "), NULL, 10) * getpagesize() >> 20;
}

/* Leaves 24 MiB in a host's pool, and returns a figure that is exceeded until they have gone. */
static long fill_pool(OpdockHost *owner) {
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_zeros(owner, OPDOCK_UINT8, 1, LIST(int64_t, 24 << 20), &tensor, &error));
    memset(VIEW(tensor)->data, 1, 24 << 20);
    const long level = resident_mebibytes() - 12;
    opdock_tensor_release(tensor);
    return level;
}

static void check_the_pool(void) {
    long level = fill_pool(host);
    CHECK(resident_mebibytes() > level);
    opdock_host_empty_cache(host);
    CHECK(resident_mebibytes() < level);

    OpdockHost *other = NULL;
    const OpdockHostOptions options = {.struct_size = sizeof options, .pool_idle_ms = 1};
    OK(opdock_host_create(&options, &other, &error));
    OK(opdock_host_set_threads(other, 1, &error));
    for (level = fill_pool(other); resident_mebibytes() > level;) {
        (void)usleep(1000);
    }
    opdock_host_release(other);
}

/* ---- Failures ------------------------------------------------------------------------------ */

static void check_interruption(void) {
    OpdockInvocation call = call_of("product", NULL, 2, TENSORS(VECTOR(1, 2), VECTOR(3, 4)));
    notes.interrupts = true;
    CHECK(forward(&call) == OPDOCK_INTERRUPTED && cause_of_error() == OPDOCK_CAUSE_NONE);
    notes.interrupts = false;
    CHECK(strcmp(notes.running.plugin, "plugin") == 0 && strcmp(notes.running.op, "product") == 0);
    CHECK(strcmp(notes.running.hook, "forward") == 0 && !opdock_host_running(host, &notes.running));
    HOLDS(result(&call), 3, 8);
}

static OpdockStatus run_fault(const char *kind) {
    OpdockInvocation call = call_of("fault", kind, 1, TENSORS(MATRIX()));
    return forward(&call);
}

static void check_faults(void) {
    OK(run_fault("kind=greed"));
    BECAUSE(run_fault("kind=thread"), OPDOCK_CAUSE_WRONG_THREAD);
    BECAUSE(run_fault("kind=cache"), OPDOCK_CAUSE_CACHE_SIZE);
    BECAUSE(run_fault("kind=result"), OPDOCK_CAUSE_CHANGED_RESULT);
    BECAUSE(run_fault("kind=pattern"), OPDOCK_CAUSE_NO_PATTERN);
    CHECK(SAME(facts.argument, "y"));
}

/* Loads a copy of the plugin that lacks its last `cut` bytes, and has an X in the first `text`. */
static OpdockStatus load_damaged(size_t cut, const char *text, size_t place) {
    static char bytes[1 << 20];
    FILE *file = fopen(opdock_plugin_path(plugin), "rb");
    const size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    CHECK(file && fclose(file) == 0 && size < sizeof bytes);
    char *found = bytes;
    while (strncmp(found, text, strlen(text)) != 0) {
        CHECK(++found < bytes + size);
    }
    found[place] = 'X';
    file = fopen("damaged.so", "wb");
    CHECK(file && fwrite(bytes, size - cut, 1, file) == 1 && fclose(file) == 0);
    OpdockPlugin *other = NULL;
    const OpdockStatus status = opdock_plugin_load(host, "damaged.so", &other, &error);
    CHECK(unlink("damaged.so") == 0);
    return status;
}

static void check_refusals(void) {
    BECAUSE(load_damaged(0, "ELF", 0), OPDOCK_CAUSE_NOT_A_PLUGIN);
    BECAUSE(load_damaged(9, "everything", 0), OPDOCK_CAUSE_TRUNCATED);
    BECAUSE(load_damaged(0, "", offsetof(Elf64_Ehdr, e_machine)), OPDOCK_CAUSE_ARCHITECTURE);
    BECAUSE(load_damaged(0, "getenv", 0), OPDOCK_CAUSE_UNRESOLVED_SYMBOL);
    BECAUSE(load_damaged(0, "libc.so", 3), OPDOCK_CAUSE_MISSING_LIBRARY);
    BECAUSE(load_damaged(0, "GLIBC_2", 6), OPDOCK_CAUSE_GLIBC);
    const OpdockPluginDef later = {.struct_size = sizeof later,
                                   .abi_major = OPDOCK_ABI_MAJOR,
                                   .abi_minor = 1000,
                                   .name = "later",
                                   .version = "1.0.0"};
    OpdockPlugin *other = NULL;
    BECAUSE(opdock_plugin_register(host, &later, NULL, NULL, &other, &error),
            OPDOCK_CAUSE_ABI_VERSION);
}

static void check_isolation(void) {
    use_plugin("plugin",
               (OpdockLoadOptions){.flags = OPDOCK_LOAD_ISOLATED, .memory_limit = 512 << 20});
    check_hooks_and_hints();
    CHECK(run_fault("kind=greed") == OPDOCK_NO_MEMORY);
    OpdockInvocation call = call_of("fault", "kind=death", 1, TENSORS(MATRIX()));
    BECAUSE(forward(&call), OPDOCK_CAUSE_WORKER_ENDED);
    CHECK(facts.value == SIGKILL);
    BECAUSE(forward(&call), OPDOCK_CAUSE_STATE_LOST);
    OK(run_fault("kind=none"));

    const OpdockLoadOptions options = {
        .struct_size = sizeof options, .flags = OPDOCK_LOAD_ISOLATED, .timeout = 0.02};
    OpdockPlugin *other = NULL;
    CHECK(setenv("PLUGIN_HANGS", "1", 1) == 0);
    BECAUSE(opdock_plugin_load_with(host, "plugin", &options, &other, &error),
            OPDOCK_CAUSE_TIMEOUT);
    CHECK(unsetenv("PLUGIN_HANGS") == 0);
}

/* ---- GPUs and the SDK ---------------------------------------------------------------------- */

#define TO_GPU(tensor) to_device(tensor, OPDOCK_CUDA, 1)
static OpdockTensor *to_device(OpdockTensor *tensor, OpdockDeviceType type, int32_t id) {
    return MAKE(opdock_tensor_to_device, tensor, type, id, NULL);
}

static void check_gpus(void) {
    OpdockInvocation call = call_of("doubled", NULL, 1, TENSORS(TO_GPU(MATRIX())));
    const int64_t *seen = opdock_binding_op(binding)->user;
    call.borrow_gpu = borrow_gpu;
    call.context = &notes;
    const MXTensor *y = VIEW(result(&call));
    CHECK(notes.loan && y->data == VIEW(notes.loan)->data && seen[2] == 3 && seen[3] == 2);
    call.borrow_gpu = borrow_misaligned;
    CHECK(forward(&call) == OPDOCK_INVALID);

    const OpdockArray *vast =
        ARRAY(.ndim = 1, .shape = LIST(int64_t, INT64_C(1) << 46), .dtype = OPDOCK_UINT8,
              .device_type = OPDOCK_CUDA, .device_id = 1);
    CHECK(opdock_tensor_empty(host, vast, fresh(1), &error) == OPDOCK_NO_MEMORY && notes.reclaims);
}

static void check_variants(void) {
    const OpdockFloat16 half = opdock_to_float16(opdock_round_to_odd(1 + 0x1p-11 + 0x1p-40));
    const OpdockBFloat16 brain = opdock_to_bfloat16(-1.5F);
    CHECK(half.bits == 0x3C01 && opdock_from_float16(half) == 1 + 0x1p-10F);
    CHECK(brain.bits == 0xBFC0 && opdock_from_bfloat16(brain) == -1.5F);

    use_plugin("variants", (OpdockLoadOptions){.flags = OPDOCK_LOAD_IN_PROCESS});
    OpdockTensor *x = HALVES(-2, 3, 0.5);
    OpdockInvocation call = call_of("leak", "slope=0.25", 1, &x);
    HOLDS(result(&call), -0.5, 3, 0.5);
    HOLDS(tangent(&call, TENSORS(HALVES(8, 8, 1))), 2, 8, 1);
    call = call_of("reverse", NULL, 1, &x);
    HOLDS(result(&call), 0.5, 3, -2);
    call = call_of("square", NULL, 1, &x);
    HOLDS(result(&call), 4, 9, 0.25);
    HOLDS(gradient(&call, HALVES(1, 2, 3), NULL, NULL), -4, 12, 3);
    x = TO_GPU(x);
    HOLDS(to_device(result(&call), OPDOCK_CPU, 0), 4, 9, 0.25);
    x = filled(OPDOCK_FLOAT16, 2, LIST(int64_t, 2, 3), LIST(double, 1, -2, 4, -8, 16, 32));
    call = call_of("gains", NULL, 1, &x);
    HOLDS(result(&call), 6, 40);
}

static void check_functions(void) {
    use_plugin("functions", (OpdockLoadOptions){.flags = OPDOCK_LOAD_IN_PROCESS});
    OpdockTensor *inputs[] = {MATRIX(), reversed(VECTOR(100, 10, 1))};
    OpdockInvocation call = call_of("multiply", "shift=0.5", 2, inputs);
    HOLDS(result(&call), 321.5, 40.5);

    OpdockTensor *graph = SPARSE(NULL, .indices = INTS(0, 2, 2, 1), .edge_ids = INTS(3, 0, 2, 1),
                                 .flags = OPDOCK_ENTRIES_GRAPH);
    CHECK(opdock_tensor_is_graph(graph) == 1 && opdock_tensor_is_graph(inputs[0]) == 0);
    call = call_of("numbers", NULL, 1, &graph);
    HOLDS(result(&call), 0, 0, 0, 0, 3, 0, 2, 1);
}

int main(void) {
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .context = &notes,
                                       .pool_idle_ms = -1,
                                       .interrupted = interrupted,
                                       .reclaim_gpu = reclaim_gpu};
    CHECK(setenv("OPDOCK_ISOLATED", "1", 1) == 0); /* for the loads that do not say */
    OK(opdock_host_create(&options, &host, &error));
    OK(opdock_host_set_threads(host, 1, &error));
    use_plugin("plugin", (OpdockLoadOptions){.flags = OPDOCK_LOAD_IN_PROCESS});
    check_a_linear_operator_and_strides();
    check_hooks_and_hints();
    check_a_declaration();
    check_a_shape_rule();
    check_entries();
    check_constants_and_buffers();
    check_the_pool();
    check_interruption();
    check_faults();
    check_refusals();
    check_gpus();
    check_isolation();
    check_variants();
    check_functions();

    opdock_binding_release(binding);
    opdock_plugin_release(plugin);
    while (num_tensors) {
        opdock_tensor_release(tensors[--num_tensors]);
    }
    opdock_host_release(host);
    return puts("all is as ABI 1.1 promised") < 0;
}
