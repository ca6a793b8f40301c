#include "support.h"

static OpdockTensor *plain_transpose(const OpdockTensor *x) {
    const int64_t *shape = VIEW(x)->shape;
    OpdockTensor *y = zeros(OPDOCK_FLOAT64, 2, (int64_t[]){shape[1], shape[0]});
    for (int64_t i = 0; i < VIEW(y)->count; i++) {
        opdock_set_value(VIEW(y), i, element(x, i % shape[0], i / shape[0]));
    }
    return y;
}

static void relu_and_its_gradient(void **state) {
    Call *call = CALL(bind_plugin(load_example("relu"), ""), MATRIX(1, 3, -2, 0, 3));
    EQUAL(result(call), MATRIX(1, 3, 0, 0, 3));
    call->output_grads[0] = MATRIX(1, 3, 4, 5, 6);
    OK(backward(call, "1"));
    EQUAL(call->input_grads[0], MATRIX(1, 3, 0, 0, 6));
    assert_true(isnan(element(result(CALL(call->binding, MATRIX(1, 1, NAN))), 0, 0)));
}

static void both_gemms_and_their_gradients(void **state) {
    for (int twin = 0; twin < 2; twin++) {
        OpdockBinding *binding = NULL;
        OK(opdock_bind(load_example("gemm"), twin ? "gemm_stateful" : "gemm",
                       (const char *[]){"alpha=2"}, 1, &binding, &error));
        EQUAL(result(CALL(binding, random_matrix(1, 0), random_matrix(0, 1))), MATRIX(1, 1, 0));
        Call *call = CALL(binding, MATRIX(1, 2, 1, 2), MATRIX(2, 3, 1, 2, 3, 4, 5, 6));
        EQUAL(result(call), MATRIX(1, 3, 18, 24, 30));
        call->output_grads[0] = MATRIX(1, 3, 1, 0, -1);
        OK(backward(call, "10"));
        EQUAL(call->input_grads[0], MATRIX(1, 2, -4, -4));
        OK(backward(call, "01"));
        EQUAL(call->input_grads[1], MATRIX(2, 3, 2, 0, -2, 4, 0, -4));
        opdock_binding_release(binding);
    }
}

/* Given y as the gradient of y, each must give x back. */
static void both_transposes_and_their_gradients(void **state) {
    OpdockBinding *bindings[] = {bind_plugin(load_example("transpose_csr"), ""),
                                 bind_plugin(load_example("transpose_rowsp"), "")};
    for (int round = 0; round < 100; round++) {
        const OpdockStorage stype = round % 2 ? OPDOCK_ROW_SPARSE : OPDOCK_CSR;
        OpdockTensor *x = stored_as(stype, random_matrix(random_below(4), random_below(40)), 0);
        Call *call = CALL(bindings[round % 2], x);
        const OpdockTensor *expected = stored_as(stype, plain_transpose(x), 0);
        EQUAL(result(call), expected);
        assert_int_equal(VIEW(call->outputs[0])->sparse->nnz, VIEW(expected)->sparse->nnz);
        call->output_grads[0] = plain_transpose(x);
        OK(backward(call, "1"));
        EQUAL(call->input_grads[0], x);
    }
}

static void indices_are_widened_after_inference_on_an_outline(void **state) {
    OpdockBinding *binding = bind_plugin(load_example("transpose_csr"), "");
    OpdockTensor *x = stored_as(OPDOCK_CSR, MATRIX(2, 3, 1, 0, 2, 0, 3, 4), 0);
    OpdockTensor *outline = NULL;
    OK(opdock_tensor_outline(host, VIEW(x), &outline, &error));
    Call *asked = CALL(binding, keep(outline));
    OK(opdock_infer(binding, &asked->invocation, &error));
    keep(asked->outputs[0]);
    EQUAL(result(CALL(binding, x)), plain_transpose(x));
}

static void dropout_depends_on_its_key_alone(void **state) {
    enum { LENGTH = 20000 };
    OpdockTensor *ones = wrap((double[]){1}, 1, LENGTH, (int64_t[]){0, 0}, 0);
    Call *first = CALL(bind_plugin(load_example("dropout"), "rate=0.75"), ones);
    opdock_host_set_seed(host, 5);
    double sum = 0;
    for (int64_t i = 0; i < LENGTH; i++) {
        sum += element(first->outputs[0] ?: result(first), 0, i);
    }
    assert_in_range(sum, LENGTH * 0.95, LENGTH * 1.05); /* four standard deviations */

    Call *second = CALL(first->binding, ones);
    assert_memory_not_equal(VIEW(result(second))->data, VIEW(first->outputs[0])->data, LENGTH);
    first->output_grads[0] = ones;
    OK(backward(first, "1"));
    EQUAL(first->input_grads[0], first->outputs[0]);

    OK(opdock_host_set_threads(host, 7, &error));
    opdock_host_set_seed(host, 5);
    EQUAL(result(CALL(first->binding, ones)), first->outputs[0]);
    second->invocation.flags = OPDOCK_USE_RANDOM_KEY;
    second->invocation.random_key = first->invocation.random_key;
    EQUAL(result(second), first->outputs[0]);
}

/* The known answers published with Random123. */
static void philox_gives_the_published_bits(void **state) {
    assert_memory_equal(opdock_philox(0, 0, 0).word,
                        ((uint32_t[]){0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}), 16);
    assert_memory_equal(
        opdock_philox(0x299F31D0A4093822, 0x85A308D3243F6A88, 0x0370734413198A2E).word,
        ((uint32_t[]){0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}), 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(relu_and_its_gradient),
        TEST(both_gemms_and_their_gradients),
        TEST(both_transposes_and_their_gradients),
        TEST(indices_are_widened_after_inference_on_an_outline),
        TEST(dropout_depends_on_its_key_alone),
        TEST(philox_gives_the_published_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
