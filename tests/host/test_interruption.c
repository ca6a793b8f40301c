/* Which calls OpdockHostOptions.interrupted may stop. */
#include <pthread.h>
#include <stdatomic.h>

#include "support.h"

enum { CHUNKS = 1000 };

static pthread_t caller;
static int questions, patience;
static atomic_int chunks_run, strangers;

static int32_t is_out_of_patience(void *context) {
    strangers += !pthread_equal(pthread_self(), caller) || context != &patience;
    return questions++ >= patience;
}

static void count_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    chunks_run++;
}

static OpdockStatus loop(const OpdockCall *call, OpResource *res) {
    return res->parallel_for(res, CHUNKS, 1, count_chunk, NULL);
}

static void run_inner_loop(void *res, int64_t begin, int64_t end, int32_t worker) {
    (void)loop(NULL, res);
}

static OpdockStatus nested_loop(const OpdockCall *call, OpResource *res) {
    return res->parallel_for(res, 1, 1, run_inner_loop, res);
}

static OpdockStatus create_state(const OpdockCall *call, OpResource *res, void **state) {
    return OPDOCK_OK;
}

/* Calls an operator of a plugin whose descriptor has `size` bytes, and these hints. */
static OpdockStatus run(const OpdockOpDef *op, size_t size, uint64_t hints, int32_t threads) {
    const OpdockHostOptions options = {
        .struct_size = sizeof options, .context = &patience, .interrupted = is_out_of_patience};
    const OpdockPluginDef def = {.struct_size = (uint32_t)size,
                                 .abi_major = OPDOCK_ABI_MAJOR,
                                 .name = "test",
                                 .version = "1.0.0",
                                 .ops = op,
                                 .ops_count = 1,
                                 .ops_stride = sizeof *op,
                                 .hints = hints};
    OpdockHost *asking = NULL;
    OpdockPlugin *plugin = NULL;
    OK(opdock_host_create(&options, &asking, &error));
    OK(opdock_host_set_threads(asking, threads, &error));
    OK(opdock_plugin_register(asking, &def, NULL, NULL, &plugin, &error));
    Call *call = CALL(bind_plugin(plugin, ""), MATRIX(1, 1, 0));
    opdock_plugin_release(plugin);
    opdock_host_release(asking);
    caller = pthread_self();
    questions = 0;
    chunks_run = 0;
    const OpdockStatus status = forward(call);
    assert_int_equal(strangers, 0);
    assert_true(!call->outputs[0] == (status != OPDOCK_OK));
    return status;
}

static void a_loop_stops_at_the_next_chunk(void **state) {
    for (int nested = 0; nested < 2; nested++) {
        const OpdockOpDef *op = &unary("dense->dense", nested ? nested_loop : loop)->op;
        patience = 7;
        FAILS(run(op, sizeof(OpdockPluginDef), UINT64_MAX, 1), OPDOCK_INTERRUPTED, "interrupted");
        assert_true(chunks_run == 7 && questions == 8);
        patience = CHUNKS;
        OK(run(op, sizeof(OpdockPluginDef), OPDOCK_PLUGIN_HINT_INTERRUPTIBLE, 4));
        assert_int_equal(chunks_run, CHUNKS);
    }
}

static void a_plugin_without_the_hint_finishes(void **state) {
    const OpdockOpDef *op = &unary("dense->dense", loop)->op;
    patience = 0;
    OK(run(op, sizeof(OpdockPluginDef), 0, 1));
    assert_true(chunks_run == CHUNKS && questions == 0);
    OK(run(op, offsetof(OpdockPluginDef, hints), UINT64_MAX, 1)); /* as ABI 1.0 had it */
    assert_true(chunks_run == CHUNKS && questions == 0);
}

static void an_update_of_an_input_or_a_state_finishes(void **state) {
    patience = 0;
    for (int stateful = 0; stateful < 2; stateful++) {
        Unary *updating = unary("dense->dense", loop);
        updating->input.flags = stateful ? 0 : OPDOCK_ARG_MUTATED;
        updating->op.createOpState = stateful ? create_state : NULL;
        OK(run(&updating->op, sizeof(OpdockPluginDef), OPDOCK_PLUGIN_HINT_INTERRUPTIBLE, 1));
        assert_true(chunks_run == CHUNKS && questions == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_loop_stops_at_the_next_chunk),
        TEST(a_plugin_without_the_hint_finishes),
        TEST(an_update_of_an_input_or_a_state_finishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
