#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

typedef struct Job {
    OpResource *res;
    double *y;
    int64_t grain;
    atomic_bool busy[16];
} Job;

typedef struct Chunk {
    double *y;
    int32_t worker;
} Chunk;

static void add_one(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Chunk *outer = arg;
    for (int64_t i = begin; i < end; i++) {
        outer->y[i] += (worker == outer->worker) + (fegetround() == FE_UPWARD);
    }
}

static void visit(void *arg, int64_t begin, int64_t end, int32_t worker) {
    Job *job = arg;
    if (worker >= job->res->num_workers || atomic_exchange(&job->busy[worker], true) ||
        begin % job->grain || end - begin > job->grain) {
        job->res->fail(job->res, OPDOCK_FAILED, "a wrong chunk or worker");
        return;
    }
    (void)sched_yield();
    (void)job->res->parallel_for(job->res, end - begin, 2, add_one,
                                 &(Chunk){job->y + begin, worker});
    job->busy[worker] = false;
}

/* y = 1, or 2 when rounding upward, if every element is visited once, by an inner loop that has the
 * outer one's worker. x[0] is the grain. */
static OpdockStatus visit_all(const OpdockCall *call, OpResource *res) {
    const MXTensor *y = call->outputs[0];
    memset(y->data, 0, y->count * sizeof(double));
    Job job = {.res = res, .y = y->data, .grain = (int64_t)opdock_value(call->inputs[0], 0)};
    return res->parallel_for(res, y->count, job.grain, visit, &job);
}

static Call *visit_call(OpdockBinding *binding, int64_t length, int64_t grain) {
    OpdockTensor *x = zeros(OPDOCK_FLOAT64, 1, &length);
    opdock_set_value(VIEW(x), 0, (double)grain);
    return CALL(binding ?: bind_op(&unary("dense->dense", visit_all)->op, ""), x);
}

static bool all_are(const OpdockTensor *tensor, double value) {
    bool equal = true;
    for (int64_t i = 0; i < VIEW(tensor)->count; i++) {
        equal &= opdock_value(VIEW(tensor), i) == value;
    }
    return equal;
}

static void every_chunk_runs_once_in_the_callers_mode(void **state) {
    OpdockBinding *binding = visit_call(NULL, 1, 1)->binding;
    for (int round = 0; round < 120; round++) {
        OK(opdock_host_set_threads(host, 1 + round / 15, &error));
        Call *call = visit_call(binding, 1 + random_below(200), 1 + random_below(20));
        (void)fesetround(round % 2 ? FE_UPWARD : FE_TONEAREST);
        const OpdockStatus status = forward(call);
        (void)fesetround(FE_TONEAREST);
        OK(status);
        assert_true(all_are(call->outputs[0], 1 + round % 2));
    }
    FAILS(forward(visit_call(binding, 5, 0)), OPDOCK_BAD_PLUGIN, "grain 0");
    FAILS(opdock_host_set_threads(host, 0, &error), OPDOCK_INVALID, "from 1 to 1024");
}

static void meet(void *arrived, int64_t begin, int64_t end, int32_t worker) {
    ++*(atomic_int *)arrived;
    while (*(atomic_int *)arrived < 3) {
        (void)sched_yield();
    }
}

/* Returns only if three chunks run at once. */
static OpdockStatus meet_three(const OpdockCall *call, OpResource *res) {
    atomic_int arrived = 0;
    return res->parallel_for(res, 3, 1, meet, &arrived);
}

static void a_forked_child_gets_threads_of_its_own(void **state) {
#ifdef __SANITIZE_THREAD__
    skip(); /* ThreadSanitizer dies when the child of a threaded process starts a thread */
#endif
    OK(opdock_host_set_threads(host, 3, &error));
    Call *call = CALL(bind_op(&unary("dense->dense", meet_three)->op, ""), MATRIX(1, 1, 0));
    OK(forward(call));
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        const OpdockStatus status = forward(call);
        _exit(status || tear_down_host(NULL));
    }
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    OK(forward(call));
}

static void run_backwards(void *tasks_run, int64_t count, OpdockTask task, void *arg) {
    for (int64_t index = count; index-- > 0; ++*(int *)tasks_run) {
        task(arg, index, (int32_t)(index % 5));
    }
}

static void an_embedder_can_supply_the_threads(void **state) {
    int tasks_run = 0;
    OpdockExecutor executor = {sizeof executor, 5, run_backwards, &tasks_run};
    Call *call = visit_call(NULL, 100, 7);
    call->invocation.executor = &executor;
    assert_true(all_are(result(call), 1) && tasks_run == 15);
    executor.num_workers = 2;
    FAILS(forward(call), OPDOCK_INVALID, "as worker 4, but it has 2");
}

/* ---- Many callers -------------------------------------------------------------------------- */

enum { CALLERS = 8, ROUNDS = 40 };

typedef struct Shared {
    OpdockBinding *dot, *stateful;
    OpdockTensor *sparse[ROUNDS], *dense, *x;
    const OpdockTensor *expected; /* whole numbers, so every order of summing agrees */
    atomic_int wrong;
} Shared;

static void check_product(Shared *shared, OpdockBinding *binding, OpdockTensor *lhs) {
    OpdockTensor *y = NULL;
    OpdockInvocation call = {.struct_size = sizeof call,
                             .inputs = (OpdockTensor *[]){lhs, shared->x},
                             .num_inputs = 2,
                             .outputs = &y,
                             .num_outputs = 1};
    shared->wrong += opdock_forward(binding, &call, NULL) != OPDOCK_OK;
    for (int64_t i = 0; y && i < VIEW(y)->count; i++) {
        shared->wrong += opdock_value(VIEW(y), i) != opdock_value(VIEW(shared->expected), i);
    }
    opdock_tensor_release(y);
}

static void *call_and_reload(void *arg) {
    Shared *shared = arg;
    for (int round = 0; round < ROUNDS; round++) {
        check_product(shared, shared->dot, shared->sparse[round]);
        check_product(shared, shared->stateful, shared->dense);
        OpdockPlugin *plugin = NULL;
        OpdockBinding *binding = NULL;
        if (opdock_plugin_load(host, "sparse", &plugin, NULL) != OPDOCK_OK ||
            opdock_bind(plugin, "dot", NULL, 0, &binding, NULL) != OPDOCK_OK ||
            opdock_host_set_threads(host, 1 + round / 14, NULL) != OPDOCK_OK) {
            abort();
        }
        opdock_plugin_release(plugin);
        check_product(shared, binding, shared->sparse[round]);
        opdock_binding_release(binding);
    }
    return NULL;
}

static void many_threads_call_bind_load_and_unload(void **state) {
    Shared shared = {.dense = random_matrix(50, 20), .x = random_matrix(20, 3)};
    OpdockPlugin *gemm = load_example("gemm");
    OpdockPlugin *sparse = NULL;
    shared.expected = result(CALL(bind_plugin(gemm, ""), shared.dense, shared.x));
    for (int round = 0; round < ROUNDS;
         round++) { /* csc, so that callers race to cache its transpose */
        shared.sparse[round] = stored_as(OPDOCK_CSC, shared.dense, 0);
    }
    OK(opdock_plugin_load(host, "sparse", &sparse, &error));
    OK(opdock_bind(sparse, "dot", NULL, 0, &shared.dot, &error));
    OK(opdock_bind(gemm, "gemm_stateful", NULL, 0, &shared.stateful, &error));
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, call_and_reload, &shared), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    assert_int_equal(shared.wrong, 0);
    opdock_plugin_release(sparse);
    opdock_binding_release(shared.dot);
    opdock_binding_release(shared.stateful);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_chunk_runs_once_in_the_callers_mode),
        TEST(a_forked_child_gets_threads_of_its_own),
        TEST(an_embedder_can_supply_the_threads),
        TEST(many_threads_call_bind_load_and_unload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
