/* Results owe nothing to the threads that compute them. */
#include "checks.h"

static const Check CHECK_THREADS = {
    "threads", FAULT,
    "Use `worker` and res->num_workers only to pick a workspace, never to split or sum the work, "
    "and let no two chunks write to one place."};
static const Check CHECK_CHUNK_ORDER = {"chunk-order", FAULT,
                                        "Give each chunk its own part of the result, and combine "
                                        "the parts in order after parallel_for()."};

#define NUM_WORKERS 7

/* This executor has one thread, so that what it shows does not depend on luck. */
typedef struct Schedule {
    bool backwards; /* Worker 0 runs all chunks in reverse. Otherwise the workers take turns. */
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

void check_threads(Case *c) {
    Schedule schedule = {0};
    const OpdockExecutor executor = {sizeof executor, NUM_WORKERS, run_scheduled, &schedule};
    Trial trial = {.memory.side = GUARD_END, .executor = &executor};
    journal_stage(c->journal, CHECK_THREADS, "with %d workers in place of 1", NUM_WORKERS);
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS) || !schedule.had_choice) {
        return;
    }
    schedule.backwards = true;
    trial.memory.side = GUARD_NONE;
    trial.copies_inputs = c->used_cache;
    journal_stage(c->journal, CHECK_CHUNK_ORDER,
                  "when the chunks of parallel_for() run last to first");
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS)) {
        return;
    }
    trial.executor = NULL;
    journal_stage(c->journal, CHECK_THREADS, "on 3 threads in place of 1");
    REQUIRE(c->journal, opdock_host_set_threads, c->rig.host, 3);
    (void)expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
    REQUIRE(c->journal, opdock_host_set_threads, c->rig.host, 1);
}
