/* Tensors on a GPU: making, copying and converting them, and the services that kernels get. */
#include "fixture.h"

static OpdockTensor *view_into(OpdockArray array, OpdockTensor *owner, int64_t offset) {
    const MXTensor *view = VIEW(owner);
    OpdockTensor *tensor = NULL;
    array.struct_size = sizeof array;
    array.data = (char *)view->data + offset;
    array.dtype = view->dtype;
    array.device_type = view->device_type;
    OK(opdock_tensor_wrap(host, &array, &tensor, &error));
    return keep(tensor);
}

static OpdockTensor *to_dense(OpdockTensor *tensor) {
    OK(opdock_tensor_to_dense(tensor, &tensor, &error));
    return keep(tensor);
}

static OpdockTensor *vector(OpdockDType dtype, int64_t count, const void *values) {
    OpdockTensor *tensor = zeros(dtype, 1, &count);
    memcpy(VIEW(tensor)->data, values, count * OPDOCK_DTYPE_BYTES(dtype));
    return tensor;
}

static void every_storage_type_travels_and_densifies(void **state) {
    for (OpdockStorage stype = OPDOCK_DENSE; stype <= OPDOCK_CSC; stype++) {
        for (int64_t rows = 0; rows <= 7; rows += 7) {
            OpdockTensor *cpu =
                skewed(stype, stype % 2 ? OPDOCK_FLOAT64 : OPDOCK_INT8, rows, 5, 40);
            OpdockTensor *gpu = on_gpu(cpu, streams[0]);
            assert_same(cpu, gpu, streams[0]);
            assert_same(to_dense(cpu), to_dense(gpu), streams[0]);
            assert_ptr_equal(on_gpu(gpu, NULL), gpu);
        }
    }
}

static void emptying_the_cache_trims_the_pool_and_spares_tensors(void **state) {
    OpdockTensor *cpu = skewed(OPDOCK_CSR, OPDOCK_FLOAT64, 7, 5, 40);
    OpdockTensor *gpu = to_dense(on_gpu(cpu, streams[0]));
    (void)simulated_fail("cuMemPoolTrimTo", 0, 2);
    opdock_host_empty_cache(host);
    assert_true(simulated_fail(NULL, -1, 0));
    opdock_host_empty_cache(host);
    assert_same(to_dense(cpu), gpu, streams[0]);
}

static void strided_arrays_are_compacted_where_they_are(void **state) {
    OpdockTensor *cpu = skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 8, 6, 100);
    OpdockTensor *gpu = on_gpu(cpu, NULL);
    const struct {
        int32_t ndim;
        int64_t shape[3], strides[3], offset;
    } layouts[] = {{2, {6, 8}, {4, 24}, 0},
                   {2, {4, 6}, {-48, 4}, 168},
                   {3, {2, 5, 3}, {96, 0, 8}, 4},
                   {1, {9}, {4}, 0},
                   {0, {0}, {0}, 0}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        const OpdockArray array = {
            .ndim = layouts[i].ndim, .shape = layouts[i].shape, .strides = layouts[i].strides};
        const int64_t offset = layouts[i].offset + (i >= 3); /* misaligned */
        OpdockTensor *expected = to_dense(view_into(array, cpu, offset));
        assert_same(expected, view_into(array, gpu, offset), NULL);
        assert_same(expected, on_gpu(view_into(array, cpu, offset), NULL), NULL);
        const Call *call =
            CALL(bind_sparse("cast_storage", "stype=dense"), view_into(array, gpu, offset));
        assert_same(expected, result(call_on_gpu(call, streams[1])), streams[1]);
    }
}

static OpdockStatus from_coordinates(const int32_t *rows, const int32_t *columns,
                                     OpdockTensor *values, bool gpu, OpdockTensor **tensor) {
    OpdockTensor *arrays[] = {vector(OPDOCK_INT32, 4, rows), vector(OPDOCK_INT32, 4, columns)};
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = (int64_t[]){3, 4},
                                   .stype = OPDOCK_CSR,
                                   .index_dtype = OPDOCK_INT32,
                                   .count = 4,
                                   .rows = VIEW(gpu ? on_gpu(arrays[0], NULL) : arrays[0])->data,
                                   .columns = VIEW(gpu ? on_gpu(arrays[1], NULL) : arrays[1])->data,
                                   .flags = values ? OPDOCK_ENTRIES_BORROW : OPDOCK_ENTRIES_GRAPH,
                                   .device_type = gpu ? OPDOCK_CUDA : OPDOCK_CPU};
    OPDOCK_TRY(opdock_tensor_sparse(host, &entries, values, tensor, &error));
    keep(*tensor);
    return OPDOCK_OK;
}

static void entries_on_a_gpu_are_checked_sorted_and_summed(void **state) {
    OpdockTensor *values = vector(OPDOCK_FLOAT32, 4, (float[]){1, 2, 3, 4});
    OpdockTensor *gpu_values = on_gpu(values, NULL);
    const int32_t columns[] = {0, 3, 1, 3};
    const int32_t in_order[] = {0, 0, 2, 2};
    const int32_t repeating[] = {2, 0, 1, 0};
    OpdockTensor *cpu = NULL;
    OpdockTensor *gpu = NULL;
    for (int i = 0; i < 3; i++) {
        OK(from_coordinates(i ? repeating : in_order, columns, i < 2 ? values : NULL, false, &cpu));
        OK(from_coordinates(i ? repeating : in_order, columns, i < 2 ? gpu_values : NULL, true,
                            &gpu));
        assert_same(cpu, gpu, NULL);
        assert_int_equal(VIEW(gpu)->data == VIEW(gpu_values)->data, i == 0);
    }
    FAILS(from_coordinates((int32_t[]){0, 3, 0, 0}, columns, gpu_values, true, &gpu),
          OPDOCK_INVALID, "rows[1] is 3");
    FAILS(from_coordinates(in_order, columns, values, true, &gpu), OPDOCK_INVALID,
          "the indices are on cuda:0 but the values on cpu:0");
    FAILS(from_coordinates(in_order, columns, gpu_values, false, &gpu), OPDOCK_INVALID,
          "the indices are on cpu:0 but the values on cuda:0");
}

static void a_second_device_has_memory_and_caches_of_its_own(void **state) {
    Call *cpu = CALL(bind_sparse("transpose", ""), skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 6, 9, 40));
    Call *first = call_on_gpu(cpu, streams[0]);
    OK(forward(cpu) ?: forward(first));
    OpdockTensor *moved = NULL;
    OK(opdock_tensor_to_device(first->inputs[0], OPDOCK_CUDA, 1, NULL, &moved, &error));
    OpdockTensor *second = result(CALL(cpu->binding, keep(moved)));
    assert_int_equal(VIEW(second)->device_id, 1);
    assert_same(cpu->outputs[0], second, NULL);
    assert_same(cpu->outputs[0], first->outputs[0], streams[0]);
}

static void gradients_are_projected_or_zero(void **state) {
    for (OpdockStorage stype = OPDOCK_DENSE; stype <= OPDOCK_CSC; stype++) {
        OpdockBinding *transpose = bind_sparse("transpose", "");
        OpdockTensor *x = skewed(stype, OPDOCK_FLOAT64, 7, 5, 30);
        for (OpdockStorage grad_stype = OPDOCK_DENSE; grad_stype <= OPDOCK_CSC; grad_stype++) {
            assert_agrees(CALL(transpose, x), "1", grad_stype);
        }
        Call *cpu = CALL(transpose, x);
        Call *gpu = call_on_gpu(cpu, streams[0]);
        OK(forward(cpu) ?: forward(gpu) ?: backward(cpu, "1") ?: backward(gpu, "1"));
        assert_same(cpu->input_grads[0], gpu->input_grads[0], streams[0]);
    }
}

static void the_fallback_stays_on_the_gpu(void **state) {
    Call *call = CALL(bind_plugin(load_example("gpu_relu"), ""),
                      skewed(OPDOCK_CSC, OPDOCK_FLOAT32, 7, 5, 30));
    call->invocation.flags = OPDOCK_ALLOW_FALLBACK;
    assert_agrees(call, "1", OPDOCK_DENSE);
}

/* ---- Services ------------------------------------------------------------------------------ */

static void copy(OpResource *res, void *to, const void *from, int64_t bytes) {
    assert_int_equal(driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, res->stream), 0);
}

/* Copies a row_sparse tensor by way of scratch, into an output that it grows and then shrinks. */
static OpdockStatus copy_slowly(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    MXTensor *y = call->outputs[0];
    const int64_t nnz = x->sparse->nnz;
    assert_int_equal(x->sparse->index_dtype, OPDOCK_INT64);
    void *scratch = res->alloc_gpu(res, nnz, 8);
    assert_true(scratch && (uintptr_t)scratch % 256 == 0 && res->alloc_gpu(res, 0, 8));
    *(char *)res->alloc_cpu(res, 1, 1) = 0;
    OPDOCK_TRY(res->alloc_sparse(res, y, nnz));
    copy(res, scratch, x->sparse->indices, nnz * 8);
    copy(res, y->sparse->indices, scratch, nnz * 8);
    copy(res, y->data, x->data, x->count * 4);
    OPDOCK_TRY(res->alloc_sparse(res, y, nnz + 1000));
    return res->alloc_sparse(res, y, nnz);
}

static OpdockStatus leave_junk(const OpdockCall *call, OpResource *res) {
    return res->alloc_sparse(res, call->outputs[0], 2);
}

static Call *call_hook(OpdockHook hook, OpdockTensor *input) {
    Unary *op = unary("row_sparse->row_sparse", hook);
    op->kernel.device_type = OPDOCK_CUDA;
    return call_on_gpu(CALL(bind_op(&op->op, ""), on_gpu(input, streams[0])), streams[1]);
}

static void indices_widen_and_outputs_resize_in_stream_order(void **state) {
    OpdockTensor *x = skewed(OPDOCK_ROW_SPARSE, OPDOCK_FLOAT32, 9, 2, 30);
    Call *call = call_hook(copy_slowly, x);
    const int64_t synchronizations = counts().synchronizations;
    OK(forward(call));
    assert_int_equal(counts().synchronizations, synchronizations);
    assert_same(x, call->outputs[0], streams[1]);
}

static void a_broken_pattern_never_reaches_the_cpu(void **state) {
    Call *call = call_hook(leave_junk, skewed(OPDOCK_ROW_SPARSE, OPDOCK_FLOAT32, 9, 2, 30));
    OpdockTensor *copied = NULL;
    FAILS(opdock_tensor_to_device(result(call), OPDOCK_CPU, 0, streams[1], &copied, &error),
          OPDOCK_BAD_PLUGIN, "broken pattern: indices[0] is -1");
}

/* ---- Strides and the caller's memory -------------------------------------------------------- */

static void an_optimiser_updates_strided_arrays_where_they_are(void **state) {
    OpdockPlugin *plugin = NULL;
    OpdockBinding *binding = NULL;
    OK(opdock_plugin_load(host, "optim", &plugin, &error));
    OK(try_bind_named(plugin, "sgd_momentum", "lr=0.5 momentum=0.5", &binding));
    opdock_plugin_release(plugin);
    const OpdockArray turned = {
        .ndim = 2, .shape = (int64_t[]){5, 3}, .strides = (int64_t[]){4, 40}};
    const OpdockArray reversed = {.ndim = 2, .shape = turned.shape, .strides = (int64_t[]){-4, 40}};
    for (OpdockStorage stype = OPDOCK_DENSE; stype <= OPDOCK_CSC; stype++) {
        OpdockTensor *cpu = skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 3, 10, 100);
        OpdockTensor *gpu = on_gpu(cpu, NULL);
        OpdockTensor *grad = skewed(stype, OPDOCK_FLOAT32, 5, 3, 50);
        OK(forward(CALL(binding, view_into(turned, cpu, 0), grad, view_into(reversed, cpu, 36))));
        OK(forward(CALL(binding, view_into(turned, gpu, 0), on_gpu(grad, NULL),
                        view_into(reversed, gpu, 36))));
        assert_same(cpu, gpu, NULL);
    }
}

static OpdockStatus lend(void *context, uint32_t output, uint32_t part, const OpdockArray *outline,
                         void **data, OpdockError *failure) {
    OpdockTensor *array = zeros(outline->dtype, outline->ndim, outline->shape);
    array = outline->device_type == OPDOCK_CUDA ? on_gpu(array, outline->stream) : array;
    ((OpdockTensor **)context)[part] = array;
    *data = VIEW(array)->data;
    return OPDOCK_OK;
}

static void results_reach_the_callers_device_memory(void **state) {
    for (int round = 0; round < 8; round++) {
        OpdockTensor *x =
            stored_as(round % 4, random_matrix(7, 5), round & 4 ? OPDOCK_ENTRIES_INDEX64 : 0);
        Call *cpu = CALL(bind_sparse("transpose", ""), x);
        Call *calls[] = {cpu, call_on_gpu(cpu, streams[0])};
        OpdockTensor *arrays[2][4] = {0}; /* the three parts, and the gradient's target */
        for (int side = 0; side < 2; side++) {
            Call *call = calls[side];
            call->invocation.allocate = lend;
            call->invocation.context = arrays[side];
            OK(forward(call));
            const int64_t count = VIEW(x)->count;
            OpdockTensor *junk =
                round % 4 > OPDOCK_ROW_SPARSE
                    ? vector(OPDOCK_FLOAT64, count, VIEW(random_matrix(1, count))->data)
                    : random_matrix(count / 5, 5);
            arrays[side][3] = side ? on_gpu(junk, streams[0]) : junk;
            const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                               .output_grads = call->outputs,
                                               .wanted = (uint8_t[]){OPDOCK_GRAD_LIKE_INPUT},
                                               .input_grads = call->input_grads,
                                               .targets = &arrays[side][3]};
            OK(opdock_backward(call->binding, &call->invocation, &gradients, &error));
            keep(call->input_grads[0]);
        }
        assert_same(x, calls[1]->input_grads[0], streams[0]);
        for (int k = 0; k < 4; k++) {
            assert_true(!arrays[0][k] == !arrays[1][k]);
            if (arrays[0][k]) {
                assert_same(arrays[0][k], arrays[1][k], streams[0]);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(every_storage_type_travels_and_densifies),
        GPU_TEST(emptying_the_cache_trims_the_pool_and_spares_tensors),
        GPU_TEST(strided_arrays_are_compacted_where_they_are),
        GPU_TEST(entries_on_a_gpu_are_checked_sorted_and_summed),
        GPU_TEST(a_second_device_has_memory_and_caches_of_its_own),
        GPU_TEST(gradients_are_projected_or_zero),
        GPU_TEST(the_fallback_stays_on_the_gpu),
        GPU_TEST(indices_widen_and_outputs_resize_in_stream_order),
        GPU_TEST(a_broken_pattern_never_reaches_the_cpu),
        GPU_TEST(an_optimiser_updates_strided_arrays_where_they_are),
        GPU_TEST(results_reach_the_callers_device_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
