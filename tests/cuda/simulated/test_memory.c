/* Where a call's memory comes from: the host's pool, or the caller's allocator. */
#include "driver/replay.h"
#include "fixture.h"

#define MIB ((int64_t)1 << 20)
enum { MAX_LOANS = 256 };

static SimulatedMemory accounts(void) {
    SimulatedMemory now;
    simulated_memory(0, &now);
    return now;
}

/* ---- The pool ------------------------------------------------------------------------------ */

static OpdockHost *host_with(OpdockHostOptions options) {
    OpdockHost *made = NULL;
    options.struct_size = sizeof options;
    OK(opdock_host_create(&options, &made, &error));
    return made;
}

static OpdockStatus try_bytes(OpdockHost *owner, int64_t bytes, OpdockTensor **tensor) {
    const OpdockArray outline = {.struct_size = sizeof outline,
                                 .ndim = 1,
                                 .shape = &bytes,
                                 .dtype = OPDOCK_UINT8,
                                 .device_type = OPDOCK_CUDA};
    return opdock_tensor_empty(owner, &outline, tensor, &error);
}

/* Allocates, releases and waits, as a step of training does. */
static void take_a_step(OpdockHost *owner, int64_t bytes) {
    OpdockTensor *passing = NULL;
    OK(try_bytes(owner, bytes, &passing));
    opdock_tensor_release(passing);
    OK(opdock_stream_synchronize(owner, OPDOCK_CUDA, 0, NULL, &error));
}

static void the_pool_keeps_released_memory_however_much_is_in_use(void **state) {
    OpdockHost *own = host_with((OpdockHostOptions){.pool_bytes = MIB});
    OpdockTensor *lasting = NULL;
    OK(try_bytes(own, 3 * MIB + 5, &lasting));
    take_a_step(own, MIB / 2);
    const int64_t mapped = accounts().mapped;
    take_a_step(own, MIB / 2);
    assert_int_equal(accounts().mapped, mapped);

    take_a_step(own, 2 * MIB);
    assert_in_range(accounts().in_pools - (3 * MIB + 5), MIB - MIB / 16, MIB);
    opdock_tensor_release(lasting);
    OK(opdock_stream_synchronize(own, OPDOCK_CUDA, 0, NULL, &error));
    assert_int_equal(accounts().in_pools, MIB);
    opdock_host_empty_cache(own);
    assert_int_equal(accounts().in_pools, 0);
    opdock_host_release(own);

    own = host_with((OpdockHostOptions){.pool_bytes = -1});
    take_a_step(own, MIB);
    assert_int_equal(accounts().in_pools, 0);
    opdock_host_release(own);
}

static void free_a_mebibyte(void *count, int32_t device_id) {
    ++*(int *)count;
    simulated_leave_free(device_id, MIB);
}

static void the_pool_tries_again_after_the_program_has_made_room(void **state) {
    int count = 0;
    OpdockHost *own =
        host_with((OpdockHostOptions){.reclaim_gpu = free_a_mebibyte, .context = &count});
    simulated_leave_free(0, 0);
    take_a_step(own, MIB);
    take_a_step(own, MIB);
    assert_int_equal(count, 1);
    OpdockTensor *tensor = NULL;
    assert_int_equal(try_bytes(own, 3 * MIB, &tensor), OPDOCK_NO_MEMORY);
    assert_int_equal(count, 2);
    simulated_leave_free(0, -1);
    opdock_host_release(own);
}

/* ---- The caller's allocator ---------------------------------------------------------------- */

typedef struct Lender {
    int count;
    int limit; /* it has no more memory after so many loans */
    CudaAddress addresses[MAX_LOANS];
    int64_t bytes[MAX_LOANS];
} Lender;

static void *lend(void *context, const OpdockArray *outline) {
    Lender *lender = context;
    int64_t bytes = OPDOCK_DTYPE_BYTES(outline->dtype);
    for (int32_t d = 0; d < outline->ndim; d++) {
        bytes *= outline->shape[d];
    }
    assert_true(outline->device_type == OPDOCK_CUDA && outline->stream == streams[0]);
    if (lender->count == lender->limit) {
        return NULL;
    }
    lender->bytes[lender->count] = bytes;
    assert_int_equal(cuMemAlloc_v2(&lender->addresses[lender->count], bytes), CUDA_OK);
    return (void *)lender->addresses[lender->count++];
}

static void borrow_from(Call *call, Lender *lender) {
    call->invocation.borrow_gpu = lend;
    call->invocation.context = lender;
}

static void assert_lent(const Lender *lender, OpdockTensor *tensor) {
    const MXTensor *view = VIEW(tensor);
    int64_t bytes = 0;
    for (int i = 0; i < lender->count; i++) {
        bytes += lender->addresses[i] == (uintptr_t)view->data ? lender->bytes[i] : 0;
    }
    assert_int_equal(bytes, view->count * OPDOCK_DTYPE_BYTES(view->dtype));
}

static void take_back(Lender *lender) {
    while (lender->count) {
        free_on_gpu(lender->addresses[--lender->count]);
    }
}

/* The gradient is sparse, so that the host has to make a dense copy of it. */
static void run_every_derivative(const Call *cpu, const Call *placed, OpdockTensor *gradient,
                                 OpdockTensor *tangent, Lender *lender) {
    Call *gpu = call_on_gpu(placed, streams[0]);
    borrow_from(gpu, lender);
    assert_same(cpu->outputs[0], result(gpu), streams[0]);
    assert_lent(lender, gpu->outputs[0]);
    gpu->output_grads[0] = gradient;
    OK(backward(gpu, "11"));
    for (int i = 0; i < 2; i++) {
        assert_same(cpu->input_grads[i], gpu->input_grads[i], streams[0]);
        assert_lent(lender, gpu->input_grads[i]);
    }
    OpdockTensor *found = NULL;
    const OpdockTangents tangents = {
        .struct_size = sizeof tangents, .input_tangents = gpu->inputs, .output_tangents = &found};
    OK(opdock_tangent(gpu->binding, &gpu->invocation, &tangents, &error));
    assert_same(tangent, keep(found), streams[0]);
    assert_lent(lender, found);
}

static void a_warm_call_that_borrows_takes_nothing_from_the_pool(void **state) {
    Call *cpu = CALL(bind_sparse("dot", ""), skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 5, 300, 30),
                     skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 300, 3, 100));
    result(cpu);
    cpu->output_grads[0] = skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 5, 3, 60);
    OK(backward(cpu, "11"));
    OpdockTensor *tangent = NULL;
    const OpdockTangents tangents = {
        .struct_size = sizeof tangents, .input_tangents = cpu->inputs, .output_tangents = &tangent};
    OK(opdock_tangent(cpu->binding, &cpu->invocation, &tangents, &error));

    const Call *placed = call_on_gpu(cpu, streams[0]);
    OpdockTensor *gradient = on_gpu(cpu->output_grads[0], streams[0]);
    Lender lender = {.limit = MAX_LOANS};
    run_every_derivative(cpu, placed, gradient, keep(tangent), &lender);
    take_back(&lender); /* The cached transpose must not have been in these. */
    const int64_t requests = accounts().requests;
    run_every_derivative(cpu, placed, gradient, tangent, &lender);
    assert_int_equal(accounts().requests, requests);
    take_back(&lender);
}

/* CuPy 10 and 11 return to device 0 after a `with` block, whichever was current before it. */
static void *lend_and_change_the_device(void *context, const OpdockArray *outline) {
    void *data = lend(context, outline);
    CudaContext other = NULL;
    assert_false(driver.cuDevicePrimaryCtxRetain(&other, 1) || cuCtxSetCurrent(other) ||
                 driver.cuDevicePrimaryCtxRelease(1));
    return data;
}

static void a_lender_cannot_move_the_call_to_another_device(void **state) {
    Call *cpu = CALL(bind_sparse("dot", ""), skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 5, 7, 30),
                     skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 7, 3, 100));
    Call *gpu = call_on_gpu(cpu, streams[0]);
    Lender lender = {.limit = MAX_LOANS};
    borrow_from(gpu, &lender);
    gpu->invocation.borrow_gpu = lend_and_change_the_device;
    assert_same(result(cpu), result(gpu), streams[0]);
    take_back(&lender);
}

static void *lend_misaligned(void *context, const OpdockArray *outline) {
    return (char *)lend(context, outline) + 128;
}

static void a_misaligned_loan_is_refused_before_a_kernel_gets_it(void **state) {
    Call *cpu = CALL(bind_sparse("dot", ""), skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 5, 7, 30),
                     skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 7, 3, 100));
    Call *gpu = call_on_gpu(cpu, streams[0]);
    Lender lender = {.limit = MAX_LOANS};
    borrow_from(gpu, &lender);
    gpu->invocation.borrow_gpu = lend_misaligned;
    FAILS(forward(gpu), OPDOCK_INVALID,
          "borrow_gpu returned an address that is not aligned to 256");
    borrow_from(gpu, &lender);
    assert_same(result(cpu), result(gpu), streams[0]);
    take_back(&lender);
}

static void a_result_that_its_kernel_sizes_borrows_its_values_alone(void **state) {
    for (OpdockStorage stype = OPDOCK_ROW_SPARSE; stype <= OPDOCK_CSR; stype++) {
        Call *cpu = CALL(bind_sparse("cast_storage", "stype=%s", opdock_storage_name(stype)),
                         skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 9, 7, 30));
        result(cpu);
        Lender lender = {0};
        Call *gpu = NULL;
        for (OpdockStatus status = OPDOCK_NO_MEMORY; status != OPDOCK_OK; lender.limit++) {
            assert_int_equal(status, OPDOCK_NO_MEMORY);
            take_back(&lender);
            borrow_from(gpu = call_on_gpu(cpu, streams[0]), &lender);
            status = forward(gpu);
        }
        assert_same(cpu->outputs[0], gpu->outputs[0], streams[0]);
        assert_lent(&lender, gpu->outputs[0]);

        /* What is made from the result after the call no longer borrows. */
        const int count = lender.count;
        OpdockTensor *made[3] = {NULL};
        OK(opdock_tensor_to_dense(gpu->outputs[0], &made[0], &error));
        assert_same(cpu->inputs[0], keep(made[0]), streams[0]);
        assert_int_equal(lender.count, count);
        OK(opdock_tensor_with_values(gpu->outputs[0], NULL, &made[1], &error));
        OK(opdock_tensor_with_values(cpu->outputs[0], NULL, &made[2], &error));
        take_back(&lender);
        assert_same(keep(made[2]), keep(made[1]), streams[0]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(the_pool_keeps_released_memory_however_much_is_in_use),
        GPU_TEST(the_pool_tries_again_after_the_program_has_made_room),
        GPU_TEST(a_warm_call_that_borrows_takes_nothing_from_the_pool),
        GPU_TEST(a_lender_cannot_move_the_call_to_another_device),
        GPU_TEST(a_misaligned_loan_is_refused_before_a_kernel_gets_it),
        GPU_TEST(a_result_that_its_kernel_sizes_borrows_its_values_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
