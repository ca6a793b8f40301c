/* Results owe nothing to the threads that compute them, nor to other calls that run meanwhile. */
#include <pthread.h>
#include <unistd.h>

#include "check/harness/case.h"

/* ---- Parallel loops ------------------------------------------------------------------------ */

#define NUM_WORKERS 7

/* An executor with one thread, so that what it shows does not depend on luck. */
typedef struct Schedule {
    bool backwards; /* and all as worker 0; else in order, the workers taking turns */
    bool had_choice;
} Schedule;

static void run_scheduled(void *context, int64_t count, OpdockTask task, void *arg) {
    Schedule *schedule = context;
    schedule->had_choice |= count > 1;
    for (int64_t i = 0; i < count; i++) {
        if (schedule->backwards) {
            task(arg, count - 1 - i, 0);
        } else {
            task(arg, i, NUM_WORKERS - 1 - (int32_t)(i % NUM_WORKERS));
        }
    }
}

void check_parallel_loops(Case *c) {
    Schedule schedule = {0};
    const OpdockExecutor executor = {sizeof executor, NUM_WORKERS, run_scheduled, &schedule};
    Trial trial = {.memory.side = GUARD_END, .executor = &executor};
    journal_stage(CHECK_THREADS, "with %d workers in place of 1", NUM_WORKERS);
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS) || !schedule.had_choice) {
        return;
    }
    schedule.backwards = true;
    trial.memory.side = GUARD_NONE;
    trial.copies_inputs = c->used_cache;
    journal_stage(CHECK_CHUNK_ORDER, "when the chunks of parallel_for() run last to first");
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS)) {
        return;
    }
    trial.executor = NULL;
    journal_stage(CHECK_THREADS, "on 3 threads in place of 1");
    REQUIRE(opdock_host_set_threads, c->rig.host, 3);
    (void)expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
    REQUIRE(opdock_host_set_threads, c->rig.host, 1);
}

/* ---- Concurrent callers -------------------------------------------------------------------- */

typedef struct Rival {
    const Call *call;
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    atomic_int runs;
    atomic_bool must_stop;
} Rival;

/* A thread that wakes from sleep interrupts the other, so their calls overlap on one core too. */
static void *be_rival(void *context) {
    Rival *rival = context;
    while (!rival->must_stop) {
        (void)usleep(1);
        run_and_forget(rival->call, &(Trial){.inputs = rival->inputs});
        rival->runs++;
    }
    return NULL;
}

void check_concurrent_calls(Case *c) {
    const int enough = c->is_large ? 2 : 6;
    Rival rival = {.call = &c->call};
    pthread_t thread;
    draw_decoys(&c->call, &c->random, rival.inputs);
    journal_stage(CHECK_CONCURRENT, "while another thread calls it with other values");
    if (pthread_create(&thread, NULL, be_rival, &rival) != 0) {
        give_up("no thread can be started");
    }
    for (int runs = 0; runs < enough || (rival.runs < enough && runs < 20 * enough); runs++) {
        if (expect_outcome(&c->call, &(Trial){0}, &c->reference, SAME_BITS)) {
            break;
        }
    }
    rival.must_stop = true;
    (void)pthread_join(thread, NULL);
    release_tensors(rival.inputs);
}
