/* The structs that an embedder fills in, which may come from another release's header. */
#include "support.h"

/* Each starts with its size, and has room behind it for what a later release appends. */
typedef union Given {
    uint32_t struct_size;
    OpdockHostOptions options;
    OpdockArray array;
    OpdockEntries entries;
    OpdockInvocation invocation;
    OpdockExecutor executor;
    OpdockGradients gradients;
    char bytes[256];
} Given;

static Call *relu_call(void) {
    Call *call = CALL(bind_plugin(load_example("relu"), ""), MATRIX(1, 1, 1));
    OK(forward(call));
    return call;
}

static OpdockStatus pass_options(Given *given) {
    OpdockHost *made = NULL;
    const OpdockStatus status = opdock_host_create(&given->options, &made, &error);
    opdock_host_release(made);
    return status;
}

static OpdockStatus pass_array(Given *given) {
    OpdockTensor *made = NULL;
    given->array.data = given;
    given->array.dtype = OPDOCK_INT8;
    OPDOCK_TRY(opdock_tensor_wrap(host, &given->array, &made, &error));
    keep(made);
    return OPDOCK_OK;
}

static OpdockStatus pass_entries(Given *given) {
    static const int64_t shape[] = {1, 1};
    OpdockTensor *made = NULL;
    given->entries.ndim = 2;
    given->entries.shape = shape;
    given->entries.stype = OPDOCK_CSR;
    given->entries.index_dtype = OPDOCK_INT32;
    given->entries.flags = OPDOCK_ENTRIES_GRAPH;
    OPDOCK_TRY(opdock_tensor_sparse(host, &given->entries, NULL, &made, &error));
    keep(made);
    return OPDOCK_OK;
}

static OpdockStatus pass_invocation(Given *given) {
    Call *call = relu_call();
    call->invocation.struct_size = given->struct_size;
    given->invocation = call->invocation;
    return opdock_forward(call->binding, &given->invocation, &error);
}

static void run_nothing(void *context, int64_t count, OpdockTask task, void *arg) {}

static OpdockStatus pass_executor(Given *given) {
    Call *call = relu_call();
    given->executor.num_workers = 1;
    given->executor.run = run_nothing;
    call->invocation.executor = &given->executor;
    return forward(call);
}

static OpdockStatus pass_gradients(Given *given) {
    static const uint8_t wanted[] = {OPDOCK_GRAD_NONE};
    Call *call = relu_call();
    given->gradients.wanted = wanted;
    given->gradients.input_grads = call->input_grads;
    return opdock_backward(call->binding, &call->invocation, &given->gradients, &error);
}

static void a_longer_struct_passes_unless_it_sets_an_unknown_field(void **state) {
    static const struct {
        OpdockStatus (*pass)(Given *given);
        uint32_t size;
    } structs[] = {
        {pass_options, sizeof(OpdockHostOptions)}, {pass_array, sizeof(OpdockArray)},
        {pass_entries, sizeof(OpdockEntries)},     {pass_invocation, sizeof(OpdockInvocation)},
        {pass_executor, sizeof(OpdockExecutor)},   {pass_gradients, sizeof(OpdockGradients)},
    };
    for (size_t i = 0; i < COUNT_OF(structs); i++) {
        Given given = {.bytes = {0}};
        FAILS(structs[i].pass(&given), OPDOCK_INVALID, "struct_size is 0");
        given.struct_size = sizeof(void *); /* the size of the pointer, by mistake */
        FAILS(structs[i].pass(&given), OPDOCK_INVALID, "struct_size is 8");
        given.struct_size = structs[i].size + 8;
        OK(structs[i].pass(&given));
        given.bytes[structs[i].size + 7] = 1;
        FAILS(structs[i].pass(&given), OPDOCK_UNSUPPORTED, "a field that opdock");
    }
}

/* A copy of a later library's view claims more bytes than it has. */
static void an_outline_reads_nothing_past_the_fields_that_it_takes(void **state) {
    struct {
        MXTensor like;
        int64_t other;
    } copy = {*VIEW(MATRIX(1, 2, 3, 4)), -1};
    copy.like.struct_size = sizeof copy;
    OpdockTensor *made = NULL;
    OK(opdock_tensor_outline(host, &copy.like, &made, &error));
    assert_int_equal(VIEW(keep(made))->count, 2);
}

static void a_reserved_field_must_be_zero(void **state) {
    FAILS(pass_options(&(Given){.options = {sizeof(OpdockHostOptions), .reserved = 1}}),
          OPDOCK_UNSUPPORTED, "flag 0x1");
    FAILS(pass_entries(&(Given){.entries = {sizeof(OpdockEntries), .reserved = 1}}),
          OPDOCK_UNSUPPORTED, "flag 0x1");
    FAILS(pass_gradients(&(Given){.gradients = {sizeof(OpdockGradients), .reserved = 1}}),
          OPDOCK_UNSUPPORTED, "flag 0x1");
}

static void free_nothing(void *context, int32_t device_id, void *stream, void *block,
                         size_t bytes) {}

static void fields_that_are_needed_cannot_be_left_zero(void **state) {
    FAILS(pass_options(
              &(Given){.options = {sizeof(OpdockHostOptions), .deallocate_gpu = free_nothing}}),
          OPDOCK_INVALID, "both allocate_gpu and deallocate_gpu");
    Call *call = relu_call();
    OpdockGradients gradients = {sizeof gradients, .input_grads = call->input_grads};
    FAILS(opdock_backward(call->binding, &call->invocation, &gradients, &error), OPDOCK_INVALID,
          "wanted and input_grads");
    gradients = (OpdockGradients){sizeof gradients, .wanted = (uint8_t[]){1}};
    FAILS(opdock_backward(call->binding, &call->invocation, &gradients, &error), OPDOCK_INVALID,
          "wanted and input_grads");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_longer_struct_passes_unless_it_sets_an_unknown_field),
        TEST(an_outline_reads_nothing_past_the_fields_that_it_takes),
        TEST(a_reserved_field_must_be_zero),
        TEST(fields_that_are_needed_cannot_be_left_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
