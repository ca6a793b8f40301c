/* The causes of failed calls and of refused entries. test_loading.c has those of failed loads. */
#include <pthread.h>
#include <stdio.h>

#include "support.h"

#define HOOK(name) static OpdockStatus name(const OpdockCall *call, OpResource *res)

static void check_cause(OpdockCause cause, OpdockFacts expected) {
    OpdockFacts facts = {.struct_size = sizeof facts, .array = "stale", .limit = 77};
    assert_int_equal(opdock_error_cause(&error, &facts), cause);
    assert_string_equal(facts.argument ?: "NULL", expected.argument ?: "NULL");
    assert_string_equal(facts.array ?: "NULL", expected.array ?: "NULL");
    assert_int_equal(facts.position, expected.position);
    assert_int_equal(facts.value, expected.value);
    assert_int_equal(facts.limit, expected.limit);
}
#define HAS_CAUSE(cause, ...) check_cause(cause, (OpdockFacts){.struct_size = 0, __VA_ARGS__})

static OpdockTensor *csr(void) {
    return stored_as(OPDOCK_CSR, MATRIX(2, 3, 1, 0, 2, 0, 3, 0), 0);
}

static OpdockStatus run(const char *signature, OpdockHook hook) {
    return forward(CALL(bind_op(&unary(signature, hook)->op, ""), csr()));
}

/* ---- Kernels ------------------------------------------------------------------------------- */

static void allocate_in_chunk(void *res, int64_t begin, int64_t end, int32_t worker) {
    (void)((OpResource *)res)->alloc_cpu(res, 1, 1);
}

HOOK(allocate_inside_a_loop) {
    return res->parallel_for(res, 64, 1, allocate_in_chunk, res);
}

static void *loop_in_thread(void *res) {
    (void)allocate_inside_a_loop(NULL, res);
    return NULL;
}

static void start_thread(void *res, int64_t begin, int64_t end, int32_t worker) {
    pthread_t thread;
    assert_false(pthread_create(&thread, NULL, loop_in_thread, res) || pthread_join(thread, NULL));
}

HOOK(loop_on_another_thread) {
    start_thread(res, 0, 0, 0);
    return OPDOCK_OK;
}

HOOK(nest_a_loop_on_another_thread) {
    return res->parallel_for(res, 1, 1, start_thread, res);
}

static void a_service_on_the_wrong_thread_is_named(void **state) {
    OK(opdock_host_set_threads(host, 4, &error));
    FAILS(run("csr->dense", allocate_inside_a_loop), OPDOCK_BAD_PLUGIN,
          "alloc_cpu was called inside parallel_for");
    HAS_CAUSE(OPDOCK_CAUSE_WRONG_THREAD, .argument = NULL);
    FAILS(run("csr->dense", loop_on_another_thread), OPDOCK_BAD_PLUGIN, "the kernel's");
    HAS_CAUSE(OPDOCK_CAUSE_WRONG_THREAD, .argument = NULL);
    FAILS(run("csr->dense", nest_a_loop_on_another_thread), OPDOCK_BAD_PLUGIN, "the loop's");
    HAS_CAUSE(OPDOCK_CAUSE_WRONG_THREAD, .argument = NULL);
}

HOOK(do_nothing) {
    return OPDOCK_OK;
}

HOOK(reshape) {
    (call->input_grads ?: call->outputs)[0]->shape[1] = 50;
    return OPDOCK_OK;
}

HOOK(reshape_then_size) {
    call->outputs[0]->shape[1] = 50;
    return res->alloc_sparse(res, call->outputs[0], 0);
}

HOOK(retype_then_size) {
    call->outputs[0]->dtype = OPDOCK_INT8;
    return res->alloc_sparse(res, call->outputs[0], 0);
}

static void a_wrong_result_is_named(void **state) {
    FAILS(run("csr->csr", do_nothing), OPDOCK_BAD_PLUGIN, "never sized");
    HAS_CAUSE(OPDOCK_CAUSE_NO_PATTERN, .argument = "y");
    FAILS(run("csr->dense", reshape), OPDOCK_BAD_PLUGIN, "changed");
    HAS_CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = "y");
    FAILS(run("csr->csr", reshape_then_size), OPDOCK_BAD_PLUGIN, "inference said");
    HAS_CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = "y");
    FAILS(run("csr->csr", retype_then_size), OPDOCK_BAD_PLUGIN, "changed");
    HAS_CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = "y");

    Call *call = CALL(bind_op(&unary("dense->dense", reshape)->op, ""), MATRIX(1, 1, 1));
    call->outputs[0] = MATRIX(1, 1, 0);
    FAILS(forward(call), OPDOCK_BAD_PLUGIN, "changed");
    HAS_CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = "y");

    Unary *u = unary("dense->dense", copy_forward);
    u->kernel.backward = reshape;
    call = CALL(bind_op(&u->op, ""), MATRIX(1, 1, 1));
    OK(forward(call));
    call->output_grads[0] = MATRIX(1, 1, 1);
    FAILS(backward(call, "1"), OPDOCK_BAD_PLUGIN, "gradient of 'x'");
    HAS_CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = "x");
}

static const int64_t *given; /* indptr, then two indices */

HOOK(write_given_pattern) {
    OPDOCK_TRY(res->alloc_sparse(res, call->outputs[0], 2));
    memcpy(call->outputs[0]->sparse->indptr, given, 3 * sizeof *given);
    memcpy(call->outputs[0]->sparse->indices, given + 3, 2 * sizeof *given);
    return OPDOCK_OK;
}

static void a_broken_pattern_has_its_place(void **state) {
    static const struct {
        int64_t arrays[5];
        OpdockCause cause;
        const char *array;
        int64_t position, value, limit;
    } cases[] = {
        {{0, 0, 2, 2, 0}, OPDOCK_CAUSE_INDEX_ORDER, "indices", 1, 0, 2},
        {{0, 1, 2, 0, 7}, OPDOCK_CAUSE_INDEX_RANGE, "indices", 1, 7, 3},
        {{1, 1, 2, 0, 1}, OPDOCK_CAUSE_INDPTR, "indptr", 0, 1, 0},
        {{0, 5, 4, 0, 1}, OPDOCK_CAUSE_INDPTR, "indptr", 2, 4, 5},
        {{0, 1, 1, 0, 1}, OPDOCK_CAUSE_INDPTR, "indptr", 2, 1, 2},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        given = cases[i].arrays;
        FAILS(run("csr->csr", write_given_pattern), OPDOCK_BAD_PLUGIN, "broken pattern");
        HAS_CAUSE(cases[i].cause, .argument = "y", .array = cases[i].array,
                  .position = cases[i].position, .value = cases[i].value, .limit = cases[i].limit);
    }
}

static OpdockStatus fill_nothing(void *arg, OpResource *res, void *bytes) {
    return OPDOCK_OK;
}

HOOK(cache_two_sizes) {
    for (int64_t count = 1; count <= 2; count++) {
        (void)res->pattern_cache(res, call->inputs[0], 0, OPDOCK_CPU, count, 1, fill_nothing, NULL);
    }
    return OPDOCK_OK;
}

static void a_cache_entry_has_one_size(void **state) {
    FAILS(run("csr->dense", cache_two_sizes), OPDOCK_BAD_PLUGIN, "pattern_cache has");
    HAS_CAUSE(OPDOCK_CAUSE_CACHE_SIZE);
}

/* ---- Entries ------------------------------------------------------------------------------- */

enum { COUNT = 50, ROWS = 6, COLUMNS = 9 };

static OpdockStatus try_graph(const int64_t *rows, const int64_t *columns, OpdockError *failure) {
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = (int64_t[]){ROWS, COLUMNS},
                                   .stype = OPDOCK_CSC,
                                   .index_dtype = OPDOCK_INT64,
                                   .count = COUNT,
                                   .rows = rows,
                                   .columns = columns,
                                   .flags = OPDOCK_ENTRIES_GRAPH};
    OpdockTensor *graph = NULL;
    const OpdockStatus status = opdock_tensor_sparse(host, &entries, NULL, &graph, failure);
    opdock_tensor_release(graph);
    return status;
}

static void a_stray_entry_has_its_place(void **state) {
    for (int round = 0; round < 100; round++) {
        int64_t ids[2][COUNT] = {0};
        const int64_t side = random_below(2);
        const int64_t position = random_below(COUNT);
        const int64_t limit = side ? COLUMNS : ROWS;
        const int64_t value =
            random_below(2) ? limit + random_below(3) : -1 - random_below(1 << 30);
        ids[side][position] = value;
        FAILS(try_graph(ids[0], ids[1], &error), OPDOCK_INVALID, "but there are");
        HAS_CAUSE(OPDOCK_CAUSE_INDEX_RANGE, .array = side ? "columns" : "rows",
                  .position = position, .value = value, .limit = limit);
    }
}

/* ---- A cause belongs to one error ---------------------------------------------------------- */

static void *fail_repeatedly(void *number) {
    int64_t *position = number;
    int64_t ids[COUNT] = {0};
    ids[*position] = ROWS;
    for (int round = 0; round < 500 && *position >= 0; round++) {
        OpdockError own;
        OpdockFacts facts = {.struct_size = sizeof facts};
        if (try_graph(ids, ids, &own) != OPDOCK_INVALID ||
            opdock_error_cause(&own, &facts) != OPDOCK_CAUSE_INDEX_RANGE ||
            facts.position != *position) {
            *position = -1;
        }
    }
    return NULL;
}

static void each_thread_reads_its_own_cause(void **state) {
    pthread_t threads[4];
    int64_t positions[] = {0, 1, 2, 3};
    for (int i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, fail_repeatedly, &positions[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(positions[i], i);
    }
}

static OpdockError inner;

HOOK(pass_on_an_inner_failure) {
    static const int64_t ids[COUNT] = {-1};
    return res->fail(res, try_graph(ids, ids, &inner), inner.message);
}

static void a_nested_call_keeps_its_cause_to_itself(void **state) {
    FAILS(run("csr->dense", pass_on_an_inner_failure), OPDOCK_INVALID, "rows[0] is -1");
    HAS_CAUSE(OPDOCK_CAUSE_NONE);
    error = inner;
    memset(&inner, 0, sizeof inner);
    HAS_CAUSE(OPDOCK_CAUSE_INDEX_RANGE, .array = "rows", .value = -1, .limit = ROWS);
}

static const char *imitated;

HOOK(imitate_the_host) {
    return imitated ? res->fail(res, OPDOCK_BAD_PLUGIN, imitated) : OPDOCK_OK;
}

static void a_cause_does_not_outlive_its_failure(void **state) {
    Call *call = CALL(bind_op(&unary("csr->csr", imitate_the_host)->op, ""), csr());
    FAILS(forward(call), OPDOCK_BAD_PLUGIN, "never sized");
    const OpdockError first = error;
    imitated = first.message + strlen("test.op: ");
    FAILS(forward(call), OPDOCK_BAD_PLUGIN, first.message);
    imitated = NULL;
    HAS_CAUSE(OPDOCK_CAUSE_NONE);

    error = first;
    HAS_CAUSE(OPDOCK_CAUSE_NO_PATTERN, .argument = "y");
    (void)snprintf(error.message, sizeof error.message, "the program's own failure");
    HAS_CAUSE(OPDOCK_CAUSE_NONE);
    memset(&error, 0xA5, sizeof error);
    HAS_CAUSE(OPDOCK_CAUSE_NONE);
}

static void a_cause_survives_a_message_of_any_length(void **state) {
    static char name[2200];
    for (size_t length = 1; length < sizeof name; length += length < 140 ? 1 : 7) {
        memset(name, 'y', length);
        Unary *u = unary("csr->csr", do_nothing);
        u->output.name = name;
        FAILS(forward(CALL(bind_op(&u->op, ""), csr())), OPDOCK_BAD_PLUGIN, "test.op: the kernel");
        HAS_CAUSE(OPDOCK_CAUSE_NO_PATTERN, .argument = length <= 127 ? name : NULL);
        assert_int_equal(tear_down_host(state) || set_up_host(state), 0);
    }
}

static void only_the_callers_part_of_the_facts_is_written(void **state) {
    FAILS(run("csr->csr", do_nothing), OPDOCK_BAD_PLUGIN, "never sized");
    OpdockFacts facts = {.struct_size = offsetof(OpdockFacts, position), .position = 77};
    assert_int_equal(opdock_error_cause(&error, &facts), OPDOCK_CAUSE_NO_PATTERN);
    assert_string_equal(facts.argument, "y");
    assert_int_equal(facts.position, 77);
    assert_int_equal(opdock_error_cause(&error, NULL), OPDOCK_CAUSE_NO_PATTERN);
    assert_int_equal(opdock_error_cause(NULL, NULL), OPDOCK_CAUSE_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_service_on_the_wrong_thread_is_named),
        TEST(a_wrong_result_is_named),
        TEST(a_broken_pattern_has_its_place),
        TEST(a_cache_entry_has_one_size),
        TEST(a_stray_entry_has_its_place),
        TEST(each_thread_reads_its_own_cause),
        TEST(a_nested_call_keeps_its_cause_to_itself),
        TEST(a_cause_does_not_outlive_its_failure),
        TEST(a_cause_survives_a_message_of_any_length),
        TEST(only_the_callers_part_of_the_facts_is_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
