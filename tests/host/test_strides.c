/* Strided arrays: the host's copy, the kernels that need none, and which memory overlaps. */
#include "support.h"

typedef struct Layout {
    OpdockDType dtype;
    int32_t ndim;
    int64_t shape[OPDOCK_MAX_RANK], strides[OPDOCK_MAX_RANK]; /* in bytes */
    int64_t start;                                            /* the first element's byte */
} Layout;

static const OpdockDType dtypes[] = {OPDOCK_UINT8, OPDOCK_INT16, OPDOCK_INT32, OPDOCK_INT64,
                                     OPDOCK_COMPLEX128};

static int64_t count_of(const Layout *layout) {
    int64_t count = 1;
    for (int32_t d = 0; d < layout->ndim; d++) {
        count *= layout->shape[d];
    }
    return count;
}

static int64_t byte_of(const Layout *layout, int64_t number) {
    int64_t byte = layout->start;
    for (int32_t d = layout->ndim - 1; d >= 0; number /= layout->shape[d--]) {
        byte += number % layout->shape[d] * layout->strides[d];
    }
    return byte;
}

/* Moves the start so that the lowest byte is `lowest`, and returns the end of the highest. */
static int64_t place(Layout *layout, int64_t lowest) {
    int64_t end = lowest + OPDOCK_DTYPE_BYTES(layout->dtype);
    layout->start = lowest;
    for (int32_t d = 0; d < layout->ndim; d++) {
        const int64_t reach = layout->strides[d] * (layout->shape[d] - 1);
        layout->start -= reach < 0 ? reach : 0;
        end += llabs(reach);
    }
    return end;
}

static OpdockTensor *wrap_layout(const Layout *layout, void *memory) {
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = layout->ndim,
                               .shape = layout->shape,
                               .strides = layout->strides,
                               .data = (char *)memory + layout->start,
                               .dtype = layout->dtype};
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_wrap(host, &array, &tensor, &error));
    return tensor;
}

/* ---- The copy ------------------------------------------------------------------------------ */

/* A compact array of at most about `most` elements is permuted, sliced, reversed and broadcast. */
static Layout random_view(int64_t most, bool aligned) {
    Layout layout = {.dtype = dtypes[random_below(COUNT_OF(dtypes))],
                     .ndim = (int32_t)random_below(random_below(4) ? 5 : OPDOCK_MAX_RANK + 1)};
    int32_t order[OPDOCK_MAX_RANK] = {0};
    for (int32_t d = 0; d < layout.ndim; d++) {
        const int64_t other = random_below(3) ? random_below(d + 1) : d;
        order[d] = order[other];
        order[other] = d;
    }
    int64_t step = OPDOCK_DTYPE_BYTES(layout.dtype);
    for (int32_t k = layout.ndim - 1; k >= 0; k--) {
        const int64_t limit = random_below(3) ? (k ? 300 : most) : 5;
        const int64_t length = 1 + random_below(limit < most ? limit : most);
        const int64_t every = random_below(6) ? 1 : 2 + random_below(2);
        const int64_t sign = random_below(5) ? 1 : random_below(2) - 1;
        most = most / length ?: 1;
        layout.shape[order[k]] = length;
        layout.strides[order[k]] = sign * every * step;
        step = step * (every * length + (random_below(5) == 0)) + (!aligned && random_below(2));
    }
    return layout;
}

static int64_t tasks_run;

static void run_backwards(void *context, int64_t count, OpdockTask task, void *arg) {
    for (tasks_run += count; count-- > 0;) {
        task(arg, count, 0);
    }
}

static const OpdockExecutor backwards = {sizeof backwards, 1, run_backwards, NULL};

/* The block has no byte to spare, so a sanitizer sees any read beside the elements. */
static void check_copy(OpdockBinding *binding, Layout layout, int64_t lowest,
                       const OpdockExecutor *executor) {
    const int64_t width = OPDOCK_DTYPE_BYTES(layout.dtype);
    const int64_t bytes = place(&layout, lowest);
    uint8_t *memory = malloc(bytes);
    assert_non_null(memory);
    for (uint64_t i = 0; i < (uint64_t)bytes; i++) {
        memory[i] = (uint8_t)((i * i + i) * 0x9E3779B97F4A7C15U >> 56);
    }
    OpdockTensor *x = wrap_layout(&layout, memory);
    OpdockTensor *y = NULL;
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .inputs = &x,
                                   .outputs = &y,
                                   .num_inputs = 1,
                                   .num_outputs = 1,
                                   .executor = executor};
    OK(binding ? opdock_forward(binding, &invocation, &error)
               : opdock_tensor_to_dense(x, &y, &error));
    const uint8_t *copy = VIEW(y)->data;
    for (int64_t i = 0, count = count_of(&layout); i < count; i++) {
        if (memcmp(copy + i * width, memory + byte_of(&layout, i), width) != 0) {
            print_error("element %" PRId64 " of %s differs\n", i, opdock_shape_text(VIEW(y)).text);
            assert_true(false);
        }
    }
    opdock_tensor_release(x);
    opdock_tensor_release(y);
    free(memory);
}

static void any_view_is_copied_as_a_plain_loop_would(void **state) {
    OpdockBinding *binding = bind_op(&unary("dense->dense", copy_forward)->op, "");
    for (int round = 0; round < 3000; round++) {
        const bool aligned = round % 5;
        check_copy(round % 2 ? binding : NULL, random_view(4000, aligned),
                   aligned ? 0 : random_below(4), NULL);
    }
}

static void every_small_transpose_is_right_at_its_edges(void **state) {
    for (int k = 0; k < COUNT_OF(dtypes); k++) {
        const int64_t width = OPDOCK_DTYPE_BYTES(dtypes[k]);
        for (int64_t rows = 1; rows < 35; rows++) {
            for (int64_t columns = 1; columns < 35; columns++) {
                check_copy(NULL, (Layout){dtypes[k], 2, {rows, columns}, {width, rows * width}, 0},
                           0, NULL);
            }
        }
    }
}

static void a_large_copy_runs_on_the_threads_of_the_call(void **state) {
    OpdockBinding *binding = bind_op(&unary("dense->dense", copy_forward)->op, "");
    OK(opdock_host_set_threads(host, 3, &error));
    tasks_run = 0;
#ifdef __SANITIZE_THREAD__
    const int rounds = 30; /* It sees a race in any one copy, and is fifteen times as slow. */
#else
    const int rounds = 80;
#endif
    for (int round = 0; round < rounds; round++) {
        check_copy(binding, random_view(400000, true), round % 7 == 0,
                   round % 2 ? &backwards : NULL);
    }
    assert_true(tasks_run > 20);
}

/* ---- Kernels that follow strides ----------------------------------------------------------- */

static const void *seen_input, *seen_gradient;

static int64_t offset_of(const MXTensor *x, int64_t number) {
    int64_t offset = 0;
    for (int32_t d = x->ndim - 1; d >= 0; number /= x->shape[d--]) {
        offset += number % x->shape[d] * opdock_stride(x, d);
    }
    return offset;
}

static OpdockStatus gather(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    const int64_t width = OPDOCK_DTYPE_BYTES(x->dtype);
    seen_input = x->data;
    assert_int_equal((uintptr_t)x->data % width, 0);
    for (int64_t i = 0; i < x->count; i++) {
        memcpy((char *)call->outputs[0]->data + i * width,
               (const char *)x->data + offset_of(x, i) * width, width);
    }
    return OPDOCK_OK;
}

/* dx = x dy */
static OpdockStatus gather_backward(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    const MXTensor *dy = call->output_grads[0];
    seen_input = x->data;
    seen_gradient = dy->data;
    assert_true(!call->input_grads[0]->strides && !call->outputs[0]->strides);
    for (int64_t i = 0; i < x->count; i++) {
        opdock_set_value(call->input_grads[0], i,
                         opdock_value(x, offset_of(x, i)) * opdock_value(dy, offset_of(dy, i)));
    }
    return OPDOCK_OK;
}

static OpdockStatus expect_no_strides(const OpdockCall *call, OpResource *res) {
    assert_true(!call->inputs[0]->strides && !call->outputs[0]->strides);
    return OPDOCK_OK;
}

static void a_kernel_that_follows_strides_gets_the_same_values(void **state) {
    Unary *u = unary("dense->dense", gather);
    u->kernel.strided_inputs = UINT64_MAX;
    u->op.inferShape = expect_no_strides;
    OpdockBinding *binding = bind_op(&u->op, "");
    for (int round = 0; round < 1000; round++) {
        check_copy(binding, random_view(500, round % 4), round % 7 == 0, NULL);
    }
}

static void only_the_arguments_that_it_names_escape_the_copy(void **state) {
    double numbers[] = {1, 2, 3, 4, 5, 6};
    double three = 3;
    for (uint64_t masks = 0; masks < 4; masks++) {
        Unary *u = unary("dense->dense", gather);
        u->kernel.backward = gather_backward;
        u->kernel.strided_inputs = masks & 1 ? 1 : ~UINT64_C(1);
        u->kernel.strided_output_grads = masks & 2 ? 1 : ~UINT64_C(1);
        Call *call = CALL(bind_op(&u->op, ""), wrap(numbers + 4, 2, 3, (int64_t[]){8, -16}, 0));
        EQUAL(result(call), MATRIX(2, 3, 5, 3, 1, 6, 4, 2));
        assert_int_equal(seen_input == numbers + 4, masks & 1);
        call->outputs[0] = call->inputs[0]; /* an equal tensor, but strided */
        call->output_grads[0] = wrap(&three, 2, 3, (int64_t[]){0, 0}, 0);
        OK(backward(call, "1"));
        EQUAL(call->input_grads[0], MATRIX(2, 3, 15, 9, 3, 18, 12, 6));
        assert_int_equal(seen_input == numbers + 4, masks & 1);
        assert_int_equal(seen_gradient == &three, masks >> 1);
    }
}

static void the_accessor_ignores_what_follows_a_tensor_of_abi_1_0(void **state) {
    const MXTensor old = {.struct_size = offsetof(MXTensor, strides),
                          .ndim = 3,
                          .shape = (int64_t[]){2, 3, 4},
                          .strides = (int64_t[]){-1, -1, -1}};
    assert_true(opdock_stride(&old, 0) == 12 && opdock_stride(&old, 1) == 4 &&
                opdock_stride(&old, 2) == 1);
}

/* ---- Mutated inputs ------------------------------------------------------------------------ */

/* Adds 1 to the first byte of each element. */
static OpdockStatus increment(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    for (int64_t i = 0; i < x->count; i++) {
        ((uint8_t *)x->data)[offset_of(x, i) * OPDOCK_DTYPE_BYTES(x->dtype)]++;
    }
    return OPDOCK_OK;
}

static OpdockBinding *incrementer(uint64_t strided) {
    static const OpdockArgDef inputs[] = {{.name = "x", .flags = OPDOCK_ARG_MUTATED},
                                          {.name = "other", .flags = OPDOCK_ARG_OPTIONAL}};
    Unary *u = unary("dense,dense:*->", increment);
    u->op.inputs = inputs;
    u->op.inputs_count = 2;
    u->op.outputs_count = 0;
    u->kernel.strided_inputs = strided;
    return bind_op(&u->op, "");
}

static Layout random_strides(int64_t unit) {
    Layout layout = {.dtype = dtypes[random_below(3)], .ndim = (int32_t)random_below(4)};
    unit = unit ?: OPDOCK_DTYPE_BYTES(layout.dtype);
    for (int32_t d = 0; d < layout.ndim; d++) {
        layout.shape[d] = 1 + random_below(4);
        layout.strides[d] = (random_below(41) - 20) * unit;
    }
    place(&layout, random_below(30) * unit);
    return layout;
}

/* Marks each byte of an array, and returns whether any was marked already. */
static bool mark(const Layout *layout, uint8_t *marks) {
    bool met = false;
    for (int64_t i = 0; i < count_of(layout); i++) {
        for (int64_t byte = 0; byte < OPDOCK_DTYPE_BYTES(layout->dtype); byte++) {
            met |= marks[byte_of(layout, i) + byte]++;
        }
    }
    return met;
}

static void an_update_is_refused_exactly_when_bytes_are_shared(void **state) {
    OpdockBinding *binding = incrementer(1);
    int outcomes[3] = {0};
    for (int round = 0; round < 6000; round++) {
        const Layout x = random_strides(0);
        const Layout other = random_strides(round % 2);
        _Alignas(16) uint8_t memory[1024] = {0};
        uint8_t expected[1024] = {0};
        uint8_t of_x[1024] = {0};
        uint8_t of_other[1024] = {0};
        int outcome = mark(&x, of_x) ? 1 : 0;
        mark(&other, of_other);
        for (size_t byte = 0; !outcome && byte < sizeof memory; byte++) {
            outcome = of_x[byte] && of_other[byte] ? 2 : 0;
        }
        for (int64_t i = 0; !outcome && i < count_of(&x); i++) {
            expected[byte_of(&x, i)] = 1;
        }
        FAILS(forward(
                  CALL(binding, keep(wrap_layout(&x, memory)), keep(wrap_layout(&other, memory)))),
              outcome ? OPDOCK_INVALID : OPDOCK_OK,
              outcome == 1 ? "elements that overlap each other" : "overlaps input 'other'");
        assert_memory_equal(memory, expected, sizeof memory);
        outcomes[outcome]++;
    }
    assert_true(outcomes[0] > 500 && outcomes[1] > 500 && outcomes[2] > 500);
}

static void interleaved_slices_of_a_large_array_are_told_apart(void **state) {
    enum { SIDE = 1000 };
    double *numbers = VIEW(zeros(OPDOCK_FLOAT64, 2, (int64_t[]){SIDE, SIDE}))->data;
    const int64_t block[] = {SIDE * sizeof(double), 8};
    const int64_t turned[] = {8, SIDE * sizeof(double)};
    const int64_t alternate[] = {SIDE * sizeof(double), 16};
    OpdockBinding *binding = incrementer(UINT64_MAX);
    OpdockTensor *left = wrap(numbers, SIDE, 300, block, 0);
    OK(forward(CALL(binding, left, wrap(numbers + 300, 700, SIDE, turned, 0))));
    FAILS(forward(CALL(binding, left, wrap(numbers + 299, 700, SIDE, turned, 0))), OPDOCK_INVALID,
          "overlaps input 'other'");
    OK(forward(CALL(binding, wrap(numbers, SIDE, SIDE / 2, alternate, 0),
                    wrap(numbers + 1, SIDE, SIDE / 2, alternate, 0))));
}

static void an_update_that_would_be_lost_is_refused(void **state) {
    double numbers[5] = {0};
    const int64_t turned[] = {8, 16};
    FAILS(forward(CALL(incrementer(2), wrap(numbers, 2, 2, turned, 0))), OPDOCK_INVALID,
          "'x' is written in place, but it is strided or misaligned");
    FAILS(forward(CALL(incrementer(1), wrap((char *)numbers + 1, 2, 2, turned, 0))), OPDOCK_INVALID,
          "'x' is written in place, but it is strided or misaligned");
    FAILS(forward(CALL(incrementer(1), wrap(numbers, 2, 2, turned, OPDOCK_ARRAY_READ_ONLY))),
          OPDOCK_INVALID, "'x' is written in place, but it is read-only");
    FAILS(forward(CALL(incrementer(1), wrap(numbers, 4, 2, (int64_t[]){INT64_MIN, 8}, 0))),
          OPDOCK_INVALID, "elements that overlap each other");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_view_is_copied_as_a_plain_loop_would),
        TEST(every_small_transpose_is_right_at_its_edges),
        TEST(a_large_copy_runs_on_the_threads_of_the_call),
        TEST(a_kernel_that_follows_strides_gets_the_same_values),
        TEST(only_the_arguments_that_it_names_escape_the_copy),
        TEST(the_accessor_ignores_what_follows_a_tensor_of_abi_1_0),
        TEST(an_update_is_refused_exactly_when_bytes_are_shared),
        TEST(interleaved_slices_of_a_large_array_are_told_apart),
        TEST(an_update_that_would_be_lost_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
