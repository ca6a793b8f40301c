#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

typedef struct LoopState {
    OpResource *res;
    double *y;
    int64_t grain;
    atomic_bool busy[16];
} LoopState;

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
    LoopState *job = arg;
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
    LoopState job = {.res = res, .y = y->data, .grain = (int64_t)opdock_value(call->inputs[0], 0)};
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

/* A thread on the stack of one of the parent's would have its id too, of which ThreadSanitizer
 * dies. */
static void use_new_stacks(void) {
    pthread_attr_t attributes;
    size_t bytes = 0;
    (void)pthread_getattr_default_np(&attributes);
    (void)pthread_attr_getstacksize(&attributes, &bytes);
    (void)pthread_attr_setstacksize(&attributes, 2 * bytes);
    (void)pthread_setattr_default_np(&attributes);
    (void)pthread_attr_destroy(&attributes);
}

static void a_forked_child_gets_threads_of_its_own(void **state) {
    skip_if_emulated();
    OK(opdock_host_set_threads(host, 3, &error));
    Call *call = CALL(bind_op(&unary("dense->dense", meet_three)->op, ""), MATRIX(1, 1, 0));
    OK(forward(call));
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        use_new_stacks();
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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_chunk_runs_once_in_the_callers_mode),
        TEST(a_forked_child_gets_threads_of_its_own),
        TEST(an_embedder_can_supply_the_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
