#include "support.h"

/* Makes one change to a sound operator `u`, and expects a refusal that says so. */
#define REFUSED(change, text)                                                                      \
    do {                                                                                           \
        Unary *u = unary("dense->dense", copy_forward);                                            \
        change;                                                                                    \
        FAILS(try_register(&u->op, NULL), OPDOCK_BAD_PLUGIN, text);                                \
    } while (0)

static void destroy_nothing(void *state, void *user) {}

static void faults_in_an_operator_are_named(void **state) {
    REFUSED(u->op.name = NULL, "operator 0 has no name");
    REFUSED(u->op.name = "2nd", "not a C identifier");
    REFUSED(u->op.flags = 0x100, "operator 'op': it has the flag 0x100");
    REFUSED(u->op.reserved = 1, "reserved");
    REFUSED(u->op.inputs_stride = 0, "inputs_stride");
    REFUSED(u->op.outputs = NULL, "outputs is NULL");
    REFUSED(u->op.inputs_count = 65, "the limit is 64");
    REFUSED(u->op.kernels_count = 0, "no kernels");
    REFUSED(u->op.destroyOpState = destroy_nothing, "no createOpState");
    REFUSED(u->input.flags = OPDOCK_ARG_SAVED, "input 'x': it has the flag");
    REFUSED(u->input.flags |= OPDOCK_ARG_GRAPH, "a graph has no values");
    REFUSED(u->output.flags = OPDOCK_ARG_MUTATED, "output 'y': it has the flag");
    REFUSED(u->kernel.flags = 0x80, "kernel 'dense->dense': it has the flag 0x80");
    REFUSED(u->kernel.forward = NULL, "no forward");
    REFUSED((u->op.inputs_count = 2, u->output.name = "x"), "two inputs have the name 'x'");
}

static void faults_in_a_signature_are_named(void **state) {
    REFUSED(u->kernel.signature = NULL, "no signature");
    REFUSED(u->kernel.signature = "dense", "expected \"->\" at column 6");
    REFUSED(u->kernel.signature = "dense,->dense", "expected a storage type at column 7");
    REFUSED(u->kernel.signature = "dense:->dense", "expected a dtype");
    REFUSED(u->kernel.signature = "dense->dense->dense", "expected the end");
    REFUSED(u->kernel.signature = "dense,dense->dense", "has 2 inputs and 1 outputs");
    REFUSED(u->kernel.dtypes = "float32,float64", "expected the end");
}

static void kernels_with_unknown_names_are_skipped_and_logged(void **state) {
    const OpdockKernelDef kernels[] = {
        {.signature = "bsr->dense", .forward = copy_forward},
        {.signature = "dense->dense", .dtypes = "float32|float8", .forward = copy_forward},
        {.signature = "dense->dense", .device_type = 10, .forward = copy_forward},
        {.signature = " default : * -> dense : * ", .isa = 99, .forward = copy_forward},
    };
    Unary *u = unary(NULL, NULL);
    u->op.kernels = kernels;
    u->op.kernels_count = COUNT_OF(kernels);
    Call *call = CALL(bind_op(&u->op, ""), MATRIX(1, 1, 5));
    EQUAL(result(call), MATRIX(1, 1, 5));
    assert_string_equal(call->invocation.kernel->name, kernels[3].signature);
    assert_non_null(opdock_isa_name(call->invocation.isa));
    assert_int_equal(opdock_binding_op(call->binding)->kernels_count, 1);
    assert_non_null(strstr(
        logged, "test.op: skipped kernel 'bsr->dense': this host knows no storage type 'bsr'"));
    assert_true(strstr(logged, "dtype 'float8'") && strstr(logged, "device type 10"));
}

static void signatures_can_be_read(void **state) {
    const OpdockKernelDef kernel = {.signature = "csr|csc,dense:int32...->row_sparse",
                                    .dtypes = "float32"};
    assert_int_equal(opdock_kernel_allows(&kernel, OPDOCK_INPUT, 0, OPDOCK_CSC, OPDOCK_FLOAT32),
                     OPDOCK_SHARED_DTYPE);
    assert_int_equal(opdock_kernel_allows(&kernel, OPDOCK_INPUT, 9, OPDOCK_DENSE, OPDOCK_INT32),
                     OPDOCK_OWN_DTYPE);
    assert_false(opdock_kernel_allows(&kernel, OPDOCK_INPUT, 0, OPDOCK_DENSE, OPDOCK_FLOAT32));
    assert_false(
        opdock_kernel_allows(&kernel, OPDOCK_OUTPUT, 0, OPDOCK_ROW_SPARSE, OPDOCK_FLOAT64));
    assert_false(
        opdock_kernel_allows(&kernel, OPDOCK_OUTPUT, 1, OPDOCK_ROW_SPARSE, OPDOCK_FLOAT32));
}

static void count_release(void *count) {
    ++*(int *)count;
}

static void a_registered_plugin_is_released_once_and_only_if_accepted(void **state) {
    OpdockPluginDef def = {.struct_size = sizeof def, .abi_major = 1, .name = "mine"};
    OpdockPlugin *plugin = NULL;
    int releases = 0;
    const char *const versions[] = {NULL, "", "1.0", "v1.0.0", "1.0.0.0", "1.0.0 beta"};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        def.version = versions[i];
        FAILS(opdock_plugin_register(host, &def, count_release, &releases, &plugin, &error),
              OPDOCK_BAD_PLUGIN, "semantic version");
    }
    def.version = "0.10.2";
    OK(opdock_plugin_register(host, &def, count_release, &releases, &plugin, &error));
    assert_null(opdock_plugin_path(plugin));
    assert_int_equal(releases, 0);
    opdock_plugin_release(plugin);
    assert_int_equal(releases, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(faults_in_an_operator_are_named),
        TEST(faults_in_a_signature_are_named),
        TEST(kernels_with_unknown_names_are_skipped_and_logged),
        TEST(signatures_can_be_read),
        TEST(a_registered_plugin_is_released_once_and_only_if_accepted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
