#include <pthread.h>

#include "support.h"

#define HOOK(name) static OpdockStatus name(const OpdockCall *call, OpResource *res)

static OpdockStatus run(const char *signature, OpdockHook hook, OpdockTensor *x) {
    return forward(CALL(bind_op(&unary(signature, hook)->op, ""), x));
}

static OpdockTensor *csr(void) {
    return stored_as(OPDOCK_CSR, MATRIX(2, 3, 1, 0, 2, 0, 3, 0), 0);
}

/* ---- Failing ------------------------------------------------------------------------------- */

HOOK(fail_twice_and_return_ok) {
    res->fail(res, OPDOCK_INVALID, "first");
    res->fail(res, OPDOCK_FAILED, "second");
    return OPDOCK_OK;
}

HOOK(fail_silently) {
    return -5;
}

static void the_first_failure_stands(void **state) {
    FAILS(run("csr->csr", fail_twice_and_return_ok, csr()), OPDOCK_INVALID, "test.op: first");
    FAILS(run("csr->csr", fail_silently, csr()), OPDOCK_FAILED,
          "forward returned -5 and gave no message");
}

/* ---- Scratch ------------------------------------------------------------------------------- */

static int64_t asked;

HOOK(ask_for_scratch) {
    char *blocks[40];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = res->alloc_cpu(res, asked, 8);
        if (!blocks[i]) {
            return OPDOCK_FAILED;
        }
        assert_int_equal((uintptr_t)blocks[i] % 64, 0);
        memset(blocks[i], (int)i, asked * 8);
    }
    for (size_t i = 0; asked && i < COUNT_OF(blocks); i++) {
        assert_true(blocks[i][0] == (char)i && blocks[i][asked * 8 - 1] == (char)i);
    }
    return OPDOCK_OK;
}

HOOK(ask_for_device_scratch) {
    return res->alloc_gpu(res, 1, 1) ? OPDOCK_OK : OPDOCK_FAILED;
}

static void scratch_blocks_are_separate_aligned_and_checked(void **state) {
    for (asked = 0; asked < 5000; asked += 1 + asked / 3) {
        OK(run("csr->dense", ask_for_scratch, csr()));
    }
    asked = INT64_MAX / 4;
    FAILS(run("csr->dense", ask_for_scratch, csr()), OPDOCK_NO_MEMORY, "alloc_cpu was asked for");
    asked = -1;
    FAILS(run("csr->dense", ask_for_scratch, csr()), OPDOCK_BAD_PLUGIN, "-1 items");
    FAILS(run("csr->dense", ask_for_device_scratch, csr()), OPDOCK_BAD_PLUGIN, "in a CPU kernel");
}

static void allocate_in_chunk(void *res, int64_t begin, int64_t end, int32_t worker) {
    (void)((OpResource *)res)->alloc_cpu(res, 1, 1);
}

static void *allocate_in_thread(void *res) {
    return ((OpResource *)res)->alloc_cpu(res, 1, 1);
}

HOOK(allocate_inside_a_loop) {
    return res->parallel_for(res, 9, 1, allocate_in_chunk, res);
}

HOOK(allocate_on_another_thread) {
    pthread_t thread;
    return pthread_create(&thread, NULL, allocate_in_thread, res) || pthread_join(thread, NULL);
}

static void services_are_refused_in_the_wrong_place(void **state) {
    FAILS(run("csr->dense", allocate_inside_a_loop, csr()), OPDOCK_BAD_PLUGIN,
          "alloc_cpu was called inside parallel_for");
    FAILS(run("csr->dense", allocate_on_another_thread, csr()), OPDOCK_BAD_PLUGIN,
          "a thread other than");
    Unary *u = unary("csr->csr", copy_forward);
    u->op.inferType = allocate_inside_a_loop;
    FAILS(forward(CALL(bind_op(&u->op, ""), csr())), OPDOCK_BAD_PLUGIN,
          "outside forward and backward");
}

/* ---- Sizing -------------------------------------------------------------------------------- */

static const int64_t *given; /* indptr, then two indices */

HOOK(write_given_pattern) {
    OPDOCK_TRY(res->alloc_sparse(res, call->outputs[0], 2));
    memcpy(call->outputs[0]->sparse->indptr, given, 3 * sizeof *given);
    memcpy(call->outputs[0]->sparse->indices, given + 3, 2 * sizeof *given);
    return OPDOCK_OK;
}

HOOK(do_nothing) {
    return OPDOCK_OK;
}

HOOK(shrink_by_hand) {
    OPDOCK_TRY(write_given_pattern(call, res));
    ((MXSparse *)call->outputs[0]->sparse)->nnz = 1;
    return OPDOCK_OK;
}

HOOK(reshape_by_hand) {
    call->outputs[0]->shape[1] = 50;
    return OPDOCK_OK;
}

HOOK(size_an_input) {
    return res->alloc_sparse(res, (MXTensor *)call->inputs[0], 1);
}

static void a_broken_result_blames_the_operator(void **state) {
    static const struct {
        int64_t arrays[5];
        const char *text;
    } cases[] = {
        {{0, 2, 2, 1, 1},
         "test.op: the kernel gave the output 'y' a broken pattern: indices[1] is 1 after 1; they "
         "must ascend strictly within row 0"},
        {{0, 0, 2, 2, 0}, "within row 1"},
        {{0, 1, 2, 0, 3}, "there are 3 columns"},
        {{0, 1, 1, 0, 1}, "indptr ends at 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        given = cases[i].arrays;
        FAILS(run("csr->csr", write_given_pattern, csr()), OPDOCK_BAD_PLUGIN, cases[i].text);
    }
    FAILS(run("csr->csr", do_nothing, csr()), OPDOCK_BAD_PLUGIN, "never sized the output 'y'");
    FAILS(run("csr->csr", shrink_by_hand, csr()), OPDOCK_BAD_PLUGIN, "the kernel changed");
    FAILS(run("csr->dense", reshape_by_hand, csr()), OPDOCK_BAD_PLUGIN, "the kernel changed");
    FAILS(run("csr->csr", size_an_input, csr()), OPDOCK_BAD_PLUGIN, "one of call->outputs");
    FAILS(run("csr->csc", copy_forward, csr()), OPDOCK_BAD_PLUGIN, "cannot share the pattern");
}

static int tampered; /* which part of the output's description */

static void tamper(MXTensor *y) {
    y->dtype = tampered == 0 ? OPDOCK_INT8 : tampered == 1 ? 0 : y->dtype;
    y->stype = tampered == 2 ? OPDOCK_CSC : y->stype;
    y->device_type = tampered == 3 ? OPDOCK_CUDA : y->device_type;
    y->ndim = tampered == 4 ? 1000 : y->ndim;
    y->shape = tampered == 5 ? NULL : y->shape;
}

HOOK(tamper_then_size) {
    tamper(call->outputs[0]);
    return res->share_pattern(res, call->outputs[0], call->inputs[0]);
}

static void sizing_does_not_hide_a_changed_description(void **state) {
    OpdockTensor *square = stored_as(OPDOCK_CSR, MATRIX(2, 2, 1, 2, 0, 3), 0);
    for (tampered = 0; tampered < 6; tampered++) {
        FAILS(run("csr->csr", tamper_then_size, square), OPDOCK_BAD_PLUGIN, "the kernel changed");
    }
    OK(run("csr->csr", tamper_then_size, square));
}

HOOK(tamper_with_the_callers_output) {
    MXTensor *y = call->outputs[0];
    y->data = tampered == 6 ? NULL : y->data;
    y->count += tampered == 7;
    y->sparse = tampered == 8 ? call->inputs[0]->sparse : NULL;
    y->shape[0] += tampered == 9;
    y->shape[2] += tampered == 10;
    tamper(y);
    return asked ? res->fail(res, OPDOCK_FAILED, "and then it failed") : OPDOCK_OK;
}

HOOK(infer_rank_3) {
    call->outputs[0]->ndim = 3;
    call->outputs[0]->shape[2] = 4;
    call->outputs[0]->shape[3] = 77; /* past the rank, so it means nothing */
    return OPDOCK_OK;
}

static void a_change_to_the_callers_output_is_reported_and_undone(void **state) {
    Unary *u = unary("csr->dense", tamper_with_the_callers_output);
    u->op.inferShape = infer_rank_3;
    Call *call = CALL(bind_op(&u->op, ""), csr());
    call->outputs[0] = zeros(OPDOCK_FLOAT64, 3, (int64_t[]){2, 3, 4});
    const MXTensor before = *VIEW(call->outputs[0]);
    for (asked = 1; asked >= 0; asked--) {
        for (tampered = 0; tampered < 11; tampered++) {
            FAILS(forward(call), asked ? OPDOCK_FAILED : OPDOCK_BAD_PLUGIN,
                  asked ? "and then it failed" : "pointers of the output 'y'");
            assert_memory_equal(VIEW(call->outputs[0]), &before, sizeof before);
            assert_string_equal(opdock_shape_text(&before).text, "2x3x4");
        }
    }
    asked = 0;
    OK(forward(call));
}

HOOK(leave_columns_unknown) {
    call->outputs[0]->shape[1] = OPDOCK_UNKNOWN;
    return OPDOCK_OK;
}

/* Gives a sparse output no entries. */
HOOK(choose_columns) {
    MXTensor *y = call->outputs[0];
    y->shape[1] = asked;
    if (y->stype == OPDOCK_DENSE) {
        return res->alloc_dense(res, y);
    }
    OPDOCK_TRY(res->alloc_sparse(res, y, 0));
    memset(y->sparse->indptr, 0, (y->shape[0] + 1) * OPDOCK_DTYPE_BYTES(y->sparse->index_dtype));
    return OPDOCK_OK;
}

static void a_kernel_fills_in_unknown_dimensions_and_gets_wide_enough_indices(void **state) {
    Unary *u = unary("csr->dense", choose_columns);
    u->op.inferShape = leave_columns_unknown;
    u->kernel.flags = OPDOCK_KERNEL_INDEX32;
    Call *call = CALL(bind_op(&u->op, ""), csr());
    asked = OPDOCK_UNKNOWN;
    FAILS(forward(call), OPDOCK_BAD_PLUGIN, "with the shape 2x?");
    asked = 7;
    assert_int_equal(VIEW(result(call))->count, 14);
    FAILS(forward(call), OPDOCK_INVALID, "the caller cannot supply it");

    u->kernel.signature = "csr->csr";
    OpdockBinding *binding = bind_op(&u->op, "");
    for (asked = INT32_MAX + 1LL; asked >= INT32_MAX; asked--) {
        assert_int_equal(VIEW(result(CALL(binding, csr())))->sparse->index_dtype,
                         asked > INT32_MAX ? OPDOCK_INT64 : OPDOCK_INT32);
    }
}

/* Room for more than 32 bits can count, and than any machine has. */
HOOK(ask_for_a_bound) {
    return res->alloc_sparse(res, (call->input_grads ?: call->outputs)[0], (int64_t)1 << 50);
}

static OpdockStatus create_nothing(const OpdockCall *call, OpResource *res, void **state) {
    return OPDOCK_OK;
}

static void indices_are_never_too_narrow_even_if_a_kernel_cannot_run_twice(void **state) {
    for (int stateful = 0; stateful < 2; stateful++) {
        Unary *u = unary("dense->csr", ask_for_a_bound);
        u->kernel.flags = OPDOCK_KERNEL_INDEX32;
        u->op.createOpState = stateful ? create_nothing : NULL;
        FAILS(forward(CALL(bind_op(&u->op, ""), MATRIX(1, 1, 1))), OPDOCK_NO_MEMORY, "indices");

        u->input.flags |= OPDOCK_ARG_ROW_SPARSE_GRAD;
        u->kernel.signature = "dense->dense";
        u->kernel.forward = copy_forward;
        u->kernel.backward = ask_for_a_bound;
        Call *call = CALL(bind_op(&u->op, ""), MATRIX(1, 1, 1));
        OK(forward(call));
        FAILS(backward(call, "2"), OPDOCK_NO_MEMORY, "indices");
    }
}

/* ---- The pattern cache --------------------------------------------------------------------- */

static int fills;

static OpdockStatus fill_count(void *tensor, OpResource *res, void *bytes) {
    fills++;
    *(int64_t *)bytes = ((const MXTensor *)tensor)->sparse->nnz;
    return asked ? OPDOCK_OK : res->fail(res, OPDOCK_FAILED, "not today");
}

HOOK(use_the_cache) {
    const MXTensor *x = call->inputs[0];
    for (uint64_t i = 0; i < 4; i++) {
        const int64_t *count = res->pattern_cache(res, x, i % 2, OPDOCK_CPU, asked ?: 1,
                                                  sizeof *count, fill_count, (void *)x);
        if (!count) {
            return OPDOCK_FAILED;
        }
        assert_int_equal(*count, x->sparse->nnz);
    }
    return OPDOCK_OK;
}

static int fills_for(OpdockBinding *binding, OpdockTensor *x) {
    fills = 0;
    OK(forward(CALL(binding, x)));
    return fills;
}

static void the_cache_is_by_pattern_plugin_and_tag(void **state) {
    const OpdockOpDef *op = &unary("*->dense", use_the_cache)->op;
    OpdockBinding *binding = bind_op(op, "");
    OpdockTensor *x = csr();
    asked = 0;
    FAILS(forward(CALL(binding, x)), OPDOCK_FAILED, "not today");
    asked = 1;
    assert_int_equal(fills_for(binding, x), 2);
    assert_int_equal(fills_for(binding, x), 0);
    assert_int_equal(fills_for(bind_op(op, ""), x), 2);

    OpdockTensor *other = NULL;
    OK(opdock_tensor_with_values(x, zeros(OPDOCK_FLOAT32, 1, &VIEW(x)->count), &other, &error));
    assert_int_equal(fills_for(binding, keep(other)), 0);
    OK(opdock_tensor_transposed(x, &other, &error));
    assert_int_equal(fills_for(binding, keep(other)), 2);
    other = stored_as(OPDOCK_CSR, MATRIX(1, 1, 1), OPDOCK_ENTRIES_BORROW);
    assert_int_equal(fills_for(binding, other) + fills_for(binding, other), 4);

    asked = 2;
    FAILS(forward(CALL(binding, x)), OPDOCK_BAD_PLUGIN, "has 8 bytes under tag 0");
    FAILS(forward(CALL(binding, MATRIX(1, 1, 1))), OPDOCK_BAD_PLUGIN, "sparse inputs");
}

static void *count_allocation(void *bytes_held, size_t bytes, size_t alignment) {
    *(size_t *)bytes_held += bytes;
    return aligned_alloc(64, (bytes + 63) / 64 * 64);
}

static void count_release(void *bytes_held, void *block, size_t bytes) {
    *(size_t *)bytes_held -= bytes;
    free(block);
}

static void reloading_a_plugin_does_not_pile_up_its_entries(void **state) {
    static size_t bytes_held;
    opdock_host_release(host);
    OK(opdock_host_create(&(OpdockHostOptions){sizeof(OpdockHostOptions),
                                               .allocate = count_allocation,
                                               .deallocate = count_release, .context = &bytes_held},
                          &host, &error));
    const OpdockOpDef *op = &unary("*->dense", use_the_cache)->op;
    const OpdockPluginDef def = {sizeof def,
                                 .abi_major = OPDOCK_ABI_MAJOR,
                                 .name = "test",
                                 .version = "1.0.0",
                                 .ops = op,
                                 .ops_count = 1,
                                 .ops_stride = sizeof *op};
    OpdockBinding *staying = bind_op(op, "");
    OpdockTensor *x = csr();
    asked = 1000;
    assert_int_equal(fills_for(staying, x), 2);
    for (int load = 0; load < 5; load++) {
        OpdockPlugin *plugin = NULL;
        OpdockBinding *binding = NULL;
        OK(opdock_plugin_register(host, &def, NULL, NULL, &plugin, &error));
        OK(opdock_bind(plugin, "op", NULL, 0, &binding, &error));
        opdock_plugin_release(plugin);
        assert_int_equal(fills_for(binding, x), 2);
        opdock_binding_release(binding);
        assert_int_equal(bytes_held / 8000, 4); /* two entries each, of two plugins */
    }
    assert_int_equal(fills_for(staying, x), 0);
}

/* Stores one item under the tag that it is filling, as a concurrent call might. */
static OpdockStatus fill_after_a_rival(void *x, OpResource *res, void *bytes) {
    return res->pattern_cache(res, x, 0, OPDOCK_CPU, 1, 8, fill_count, x) ? OPDOCK_OK
                                                                          : OPDOCK_FAILED;
}

HOOK(lose_a_race_for_the_cache) {
    void *x = (void *)call->inputs[0];
    return res->pattern_cache(res, x, 0, OPDOCK_CPU, asked, 8, fill_after_a_rival, x)
               ? OPDOCK_OK
               : OPDOCK_FAILED;
}

static void the_entry_that_wins_a_race_must_have_the_size_asked_for(void **state) {
    asked = 1;
    OK(run("csr->dense", lose_a_race_for_the_cache, csr()));
    asked = 100;
    FAILS(run("csr->dense", lose_a_race_for_the_cache, csr()), OPDOCK_BAD_PLUGIN,
          "has 8 bytes under tag 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_first_failure_stands),
        TEST(scratch_blocks_are_separate_aligned_and_checked),
        TEST(services_are_refused_in_the_wrong_place),
        TEST(a_broken_result_blames_the_operator),
        TEST(sizing_does_not_hide_a_changed_description),
        TEST(a_change_to_the_callers_output_is_reported_and_undone),
        TEST(a_kernel_fills_in_unknown_dimensions_and_gets_wide_enough_indices),
        TEST(indices_are_never_too_narrow_even_if_a_kernel_cannot_run_twice),
        TEST(the_cache_is_by_pattern_plugin_and_tag),
        TEST(reloading_a_plugin_does_not_pile_up_its_entries),
        TEST(the_entry_that_wins_a_race_must_have_the_size_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
