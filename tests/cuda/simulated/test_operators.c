/* Selection, addmm and sampled_dot on the GPU against the CPU, exactly. */
#include "fixture.h"

static OpdockTensor *random_ids(OpdockDType dtype, int64_t count, int64_t least, int64_t limit) {
    OpdockTensor *ids = zeros(dtype, 1, &count);
    for (int64_t k = 0; k < count; k++) {
        opdock_set_index(VIEW(ids)->data, dtype, k, least + random_below(limit - least));
    }
    return ids;
}

static void check_selection(OpdockTensor *x, int dim, int64_t count) {
    const int64_t size = VIEW(x)->shape[dim];
    const bool floats = VIEW(x)->dtype != OPDOCK_INT16;
    const char *wanted = floats ? "1" : "";
    assert_agrees(CALL(bind_sparse("index_select", "dim=%d", dim), x,
                       random_ids(OPDOCK_INT64, count, 0, size)),
                  wanted, OPDOCK_DENSE);
    assert_agrees(
        CALL(bind_sparse("range_select", "dim=%d start=%d end=%d", dim, count ? 1 : 5, 5), x),
        wanted, OPDOCK_DENSE);
    if (floats) {
        assert_agrees(CALL(bind_sparse("gather", "dim=%d alpha=-2", dim), x,
                           random_ids(OPDOCK_INT32, count, -3, size)),
                      wanted, OPDOCK_DENSE);
    }
}

static void selection_along_and_across_the_compressed_axis(void **state) {
    for (OpdockStorage stype = OPDOCK_CSR; stype <= OPDOCK_CSC; stype++) {
        for (int dim = 0; dim < 2; dim++) {
            const OpdockDType dtype = dim ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
            check_selection(skewed(stype, dtype, 9, 11, 30), dim, 300);
            check_selection(skewed(stype, OPDOCK_INT16, 7, 6, 30), dim, 8);
            check_selection(skewed(stype, dtype, 5, 5, 30), dim, 0);
        }
    }
}

/* No machine has memory for each of these columns. */
static void selection_from_a_very_wide_matrix(void **state) {
    OpdockTensor *places = random_ids(OPDOCK_INT64, 40, 0, 6);
    OpdockTensor *ids = random_ids(OPDOCK_INT64, 9, 0, 8);
    for (int64_t k = 0; k < 40; k++) {
        ((int64_t *)VIEW(places)->data)[k] <<= 57;
    }
    for (int64_t k = 0; k < 9; k++) {
        ((int64_t *)VIEW(ids)->data)[k] <<= 57;
    }
    OpdockTensor *x =
        result(CALL(bind_sparse("one_hot", "depth=%" PRId64, INT64_C(1) << 60), places));
    assert_agrees(CALL(bind_sparse("index_select", "dim=1"), x, ids), "1", OPDOCK_DENSE);
    assert_agrees(CALL(bind_sparse("range_select", "dim=1 end=3"), x), "1", OPDOCK_DENSE);
    assert_agrees(CALL(bind_sparse("range_select", "dim=1 start=1"), x), "1", -1);
}

static void factors_and_partial_sums_beyond_float32(void **state) {
    OpdockTensor *signs = zeros(OPDOCK_FLOAT32, 2, (int64_t[]){1, 7});
    OpdockTensor *huge = zeros(OPDOCK_FLOAT32, 2, (int64_t[]){7, 4});
    for (int64_t i = 0; i < 28; i++) {
        opdock_set_value(VIEW(signs), i / 4, i / 4 % 2 ? -1 : 1);
        opdock_set_value(VIEW(huge), i, 0x1p127);
    }
    OpdockTensor *row = result(CALL(bind_sparse("cast_storage", "stype=csr"), signs));
    OpdockTensor *ones = skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 1, 4, 100);
    assert_agrees(CALL(bind_sparse("sampled_dot", ""), ones, signs, huge), "", -1);
    assert_agrees(CALL(bind_sparse("addmm", "alpha=1e-50"),
                       zeros(OPDOCK_FLOAT32, 2, (int64_t[]){1, 4}), row, huge),
                  "", -1);
}

static void a_stray_id_is_named(void **state) {
    OpdockTensor *ids = random_ids(OPDOCK_INT64, 400, 0, 3);
    ((int64_t *)VIEW(ids)->data)[290] = -1;
    ((int64_t *)VIEW(ids)->data)[350] = 3;
    OpdockTensor *x = skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 3, 4, 50);
    FAILS(forward(call_on_gpu(CALL(bind_sparse("index_select", ""), x, ids), streams[0])),
          OPDOCK_INVALID, "index[290] is -1, but there are 3 rows");
    FAILS(forward(call_on_gpu(CALL(bind_sparse("gather", ""), x, ids), streams[0])), OPDOCK_INVALID,
          "index[350] is 3, but there are 3 rows");
}

static void products_in_every_orientation(void **state) {
    for (int bits = 0; bits < 8; bits++) {
        const bool transpose_a = bits & 1;
        const bool transpose_b = bits & 2;
        const OpdockStorage stype = bits & 4 ? OPDOCK_CSC : OPDOCK_CSR;
        const OpdockDType dtype = bits % 3 ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
        const int64_t lhs_shape[] = {transpose_a ? 20 : 6, transpose_a ? 6 : 20};
        const char *a = transpose_a ? "true" : "false";
        const char *b = transpose_b ? "true" : "false";
        OpdockTensor *rhs =
            skewed(OPDOCK_DENSE, dtype, transpose_b ? 5 : 20, transpose_b ? 20 : 5, 100);
        assert_agrees(CALL(bind_sparse("addmm", "transpose_a=%s transpose_b=%s alpha=2 beta=%d", a,
                                       b, bits % 3),
                           skewed(OPDOCK_DENSE, dtype, 6, 5, 100),
                           skewed(stype, dtype, lhs_shape[0], lhs_shape[1], 20), rhs),
                      transpose_a ? "112" : "111", OPDOCK_DENSE);

        Call *sampled = CALL(bind_sparse("sampled_dot", "transpose_a=%s transpose_b=%s", a, b),
                             skewed(stype, OPDOCK_INT8, 6, 5, 40),
                             skewed(OPDOCK_DENSE, dtype, lhs_shape[0], lhs_shape[1], 100), rhs);
        assert_agrees(sampled, "011", OPDOCK_DENSE);
    }
}

/* A hook that two devices shared would have to choose between them by itself. */
static void no_hook_serves_two_devices(void **state) {
    static const char *const names[] = {"sparse", "graph", "optim"};
    for (int p = 0; p < 3; p++) {
        OpdockPlugin *plugin = NULL;
        OK(opdock_plugin_load(host, names[p], &plugin, &error));
        const OpdockPluginDef *def = opdock_plugin_def(plugin);
        int pairs = 0;
        for (uint32_t i = 0; i < def->ops_count; i++) {
            const OpdockOpDef *op = OPDOCK_AT(def, ops, i);
            for (uint32_t k = 0; k < op->kernels_count * op->kernels_count; k++) {
                const OpdockKernelDef *a = OPDOCK_AT(op, kernels, k / op->kernels_count);
                const OpdockKernelDef *b = OPDOCK_AT(op, kernels, k % op->kernels_count);
                if (a->device_type != b->device_type) {
                    assert_true(a->forward != b->forward);
                    assert_true(!a->backward || a->backward != b->backward);
                    pairs++;
                }
            }
        }
        assert_true(pairs > 0);
        opdock_plugin_release(plugin);
    }
}

/* Only a CUDA kernel launches anything, and a CPU kernel cannot touch the device's memory. */
static void the_reported_device_does_the_work(void **state) {
    OpdockTensor *x = skewed(OPDOCK_CSR, OPDOCK_FLOAT32, 6, 6, 50);
    OpdockTensor *dense = skewed(OPDOCK_DENSE, OPDOCK_FLOAT32, 6, 6, 100);
    Call *calls[] = {CALL(bind_sparse("dot", ""), x, dense),
                     CALL(bind_sparse("dot", ""), dense, x),
                     CALL(bind_sparse("addmm", ""), dense, x, dense),
                     CALL(bind_sparse("sampled_dot", ""), x, dense, dense),
                     CALL(bind_sparse("gather", ""), x, random_ids(OPDOCK_INT64, 9, 0, 6)),
                     CALL(bind_sparse("range_select", "end=3"), x),
                     CALL(bind_sparse("cast_storage", "stype=dense"), x),
                     CALL(bind_sparse("transpose", ""), x),
                     NULL};
    for (Call **cpu = calls; *cpu; cpu++) {
        Call *gpu = call_on_gpu(*cpu, streams[0]);
        const int64_t before = counts().launches;
        OK(forward(*cpu));
        assert_int_equal((*cpu)->invocation.kernel->device_type, OPDOCK_CPU);
        assert_int_equal(counts().launches, before);
        OK(forward(gpu));
        assert_int_equal(gpu->invocation.kernel->device_type, OPDOCK_CUDA);
        assert_true(counts().launches > before);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(selection_along_and_across_the_compressed_axis),
        GPU_TEST(selection_from_a_very_wide_matrix),
        GPU_TEST(factors_and_partial_sums_beyond_float32),
        GPU_TEST(a_stray_id_is_named),
        GPU_TEST(products_in_every_orientation),
        GPU_TEST(no_hook_serves_two_devices),
        GPU_TEST(the_reported_device_does_the_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
