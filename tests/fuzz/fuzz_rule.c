/* A shape rule. The host must refuse it with a place, or follow it for calls of all kinds. Then its
 * steps, worked out here in 128 bits, must give the sizes that inference gave. */
#include "target.h"

typedef struct Attrs {
    int64_t k, dim;
    bool flip;
    int32_t mode;
    const OpdockIntList *stride;
} Attrs;

enum { NUM_INPUTS = 3, NUM_OUTPUTS = 2, MOST_STEPS = 1 << 18 };

static const OpdockArgDef inputs[] = {{.name = "x", .flags = OPDOCK_ARG_OPTIONAL},
                                      {.name = "w", .flags = OPDOCK_ARG_OPTIONAL},
                                      {.name = "v", .flags = OPDOCK_ARG_OPTIONAL}};
static const OpdockArgDef outputs[] = {{.name = "y"}, {.name = "z"}};
static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(Attrs, k, INT), .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, dim, INT), .default_value = "0"},
    {OPDOCK_ATTR(Attrs, flip, BOOL), .default_value = "false"},
    {OPDOCK_ATTR(Attrs, mode, CHOICE), .choices = "sum|max", .default_value = "sum"},
    {OPDOCK_ATTR(Attrs, stride, INT_LIST), .default_value = "[2,0]"},
};
static const OpdockKernelDef kernels[] = {{.signature = "*...->*...", .forward = do_nothing}};

__extension__ typedef __int128 Wide;

/* A value that is unknown, or does not fit in 64 bits, is this. */
#define NO_VALUE ((Wide)INT64_MAX + 1)

typedef struct Replay {
    const OpdockInvocation *call;
    bool has_unknown; /* The host may then know more, from the equalities. */
    int64_t count;
    int dimensions;
} Replay;

static Wide values[MOST_STEPS];

static Wide floor_quotient(Wide a, Wide b) {
    EXPECT(b != 0);
    return (a - ((a % b + b) % b)) / b;
}

static Wide combine(int32_t operation, Wide a, Wide b) {
    switch (operation) {
    case OPDOCK_STEP_ADD:
        return a + b;
    case OPDOCK_STEP_SUB:
        return a - b;
    case OPDOCK_STEP_MUL:
        return a * b;
    case OPDOCK_STEP_DIV:
        return floor_quotient(a, b);
    case OPDOCK_STEP_MOD:
        return a - b * floor_quotient(a, b);
    case OPDOCK_STEP_MIN:
        return a < b ? a : b;
    case OPDOCK_STEP_MAX:
        return a > b ? a : b;
    default:
        EXPECT(a == b || a == 1 || b == 1);
        return a == 1 ? b : a;
    }
}

static Wide value_at(const Replay *replay, int64_t token) {
    EXPECT(token >= 0 && token < replay->count);
    return values[token];
}

static Wide input_value(const Replay *replay, int32_t operation, int64_t input, int64_t axis) {
    EXPECT(input >= 0 && input < NUM_INPUTS && replay->call->inputs[input]);
    const MXTensor *view = opdock_tensor_view(replay->call->inputs[input]);
    EXPECT(operation == OPDOCK_STEP_INPUT ? axis < view->ndim : view->stype == OPDOCK_CSR);
    const int64_t size = operation == OPDOCK_STEP_INPUT ? view->shape[axis] : view->count;
    return size == OPDOCK_UNKNOWN ? NO_VALUE : size;
}

static void check_fact(Replay *replay, int32_t operation, int64_t a, int64_t b, int64_t c) {
    if (operation == OPDOCK_STEP_EQUAL || operation == OPDOCK_STEP_AT_MOST) {
        const Wide left = value_at(replay, a);
        const Wide right = value_at(replay, b);
        EXPECT(left == NO_VALUE || right == NO_VALUE || left == right ||
               (operation == OPDOCK_STEP_AT_MOST && left < right));
    } else if (operation == OPDOCK_STEP_OUTPUT) {
        const MXTensor *output = opdock_tensor_view(replay->call->outputs[a]);
        const Wide size = value_at(replay, c);
        EXPECT(b < output->ndim);
        EXPECT(size == NO_VALUE ? replay->has_unknown || output->shape[b] == OPDOCK_UNKNOWN
                                : size == output->shape[b]);
        replay->dimensions++;
    }
}

static int64_t replay_step(void *context, int32_t operation, int64_t a, int64_t b, int64_t c) {
    Replay *replay = context;
    Wide value = NO_VALUE;
    if (operation > OPDOCK_STEP_UNKNOWN) {
        check_fact(replay, operation, a, b, c);
        return -1;
    }
    if (operation == OPDOCK_STEP_NUMBER || operation == OPDOCK_STEP_ATTR) {
        value = operation == OPDOCK_STEP_NUMBER ? a : b;
    } else if (operation < OPDOCK_STEP_ATTR) {
        value = input_value(replay, operation, a, b);
    } else if (operation != OPDOCK_STEP_UNKNOWN) {
        const Wide left = value_at(replay, a);
        const Wide right = value_at(replay, b);
        value = left == NO_VALUE || right == NO_VALUE ? NO_VALUE : combine(operation, left, right);
    }
    EXPECT(replay->count < MOST_STEPS);
    replay->has_unknown |= operation == OPDOCK_STEP_MUL && value >= NO_VALUE; /* a huge dense nnz */
    values[replay->count] = value < INT64_MIN || value > INT64_MAX ? NO_VALUE : value;
    return replay->count++;
}

static uint32_t draw(uint64_t *counter, uint32_t limit) {
    return opdock_philox(1, ++*counter, 0).word[0] % limit;
}

/* Most sizes are the same, so that most rules accept some calls. */
static OpdockTensor *draw_outline(uint64_t *counter, int32_t usual_rank, bool *has_unknown) {
    static const int64_t sizes[] = {0, 1, 1, 2, OPDOCK_UNKNOWN, INT64_C(1) << 40};
    int64_t shape[OPDOCK_MAX_RANK];
    MXTensor like = {.struct_size = sizeof like,
                     .ndim = draw(counter, 4) ? usual_rank
                                              : (int32_t)draw(counter, OPDOCK_MAX_RANK + 1),
                     .shape = shape,
                     .count = 3,
                     .dtype = OPDOCK_FLOAT32,
                     .device_type = OPDOCK_CPU};
    like.stype = like.ndim == 2 && draw(counter, 2) ? OPDOCK_CSR : OPDOCK_DENSE;
    for (int32_t d = 0; d < like.ndim; d++) {
        shape[d] = draw(counter, 3) ? 3 : sizes[draw(counter, sizeof sizes / sizeof *sizes)];
        *has_unknown |= shape[d] == OPDOCK_UNKNOWN;
    }
    OpdockTensor *tensor = NULL;
    EXPECT(opdock_tensor_outline(the_host(), &like, &tensor, NULL) == OPDOCK_OK);
    return tensor;
}

static void try_call(OpdockBinding *binding, uint64_t *counter) {
    OpdockTensor *given[NUM_INPUTS] = {0};
    OpdockTensor *results[NUM_OUTPUTS] = {0};
    OpdockInvocation call = {.struct_size = sizeof call,
                             .inputs = given,
                             .outputs = results,
                             .num_inputs = NUM_INPUTS,
                             .num_outputs = NUM_OUTPUTS};
    Replay replay = {.call = &call};
    const int32_t usual_rank = (int32_t)draw(counter, 4);
    for (int i = 0; i < NUM_INPUTS; i++) {
        given[i] = draw(counter, 2 + 2 * (2 - i))
                       ? draw_outline(counter, usual_rank, &replay.has_unknown)
                       : NULL;
    }
    OpdockError error;
    const OpdockStatus status = opdock_infer(binding, &call, &error);
    EXPECT(status == OPDOCK_OK || status == OPDOCK_INVALID || status == OPDOCK_BAD_PLUGIN);
    EXPECT(opdock_infer_sizes(binding, &call, replay_step, &replay, &error) == status);
    for (int i = 0; i < NUM_OUTPUTS; i++) {
        replay.dimensions -= results[i] ? opdock_tensor_view(results[i])->ndim : 0;
        opdock_tensor_release(results[i]);
    }
    EXPECT(replay.dimensions == 0);
    for (int i = 0; i < NUM_INPUTS; i++) {
        opdock_tensor_release(given[i]);
    }
}

static void try_calls(OpdockPlugin *plugin, uint64_t counter) {
    static const char *const settings[][3] = {
        {"k=2", "dim=0", "mode=sum"},
        {"flip=true", "dim=1", "mode=max"},
        {"k=-1", "dim=-1", "stride=[]"},
        {"k=9223372036854775807", "dim=-9223372036854775807", "flip=true"}};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        OpdockBinding *binding = NULL;
        EXPECT(opdock_bind(plugin, "op", settings[i], 3, &binding, NULL) == OPDOCK_OK);
        for (int attempt = 0; attempt < 6; attempt++) {
            try_call(binding, &counter);
        }
        opdock_binding_release(binding);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *rule = strndup((const char *)data, size);
    const OpdockOpDef op = {.name = "op",
                            OPDOCK_LIST(inputs, inputs),
                            OPDOCK_LIST(outputs, outputs),
                            OPDOCK_LIST(attrs, attrs),
                            OPDOCK_LIST(kernels, kernels),
                            .shapes = rule};
    OpdockPlugin *plugin = NULL;
    OpdockError error;
    const OpdockStatus status = register_op(&op, &plugin, &error);
    free(rule); /* the host has its own copy */
    if (status == OPDOCK_OK) {
        try_calls(plugin, size << 20);
    } else {
        EXPECT(status == OPDOCK_BAD_PLUGIN);
        EXPECT(strstr(error.message, "at character") ||
               strstr(error.message, "its shape rule has"));
    }
    opdock_plugin_release(plugin);
    return 0;
}
