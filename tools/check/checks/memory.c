/* Results owe nothing to what memory held before, and memory is given back, failure or not. */
#include "check/harness/case.h"
#include "check/job/heap.h"
#include "samples/values.h"

/* As a float this is a modest number, which adding to it changes; as an index it is far away. */
#define POISON 0x41
#define NAN_POISON 0xFF

#define MAX_FAILED_ALLOCATIONS 32

/* Whether a difference is an element that still holds the poison. */
static bool is_poison(const Finding *finding) {
    static const OpdockDType dtypes[] = {
        OPDOCK_INT8,    OPDOCK_INT16,   OPDOCK_INT32,    OPDOCK_INT64,     OPDOCK_FLOAT16,
        OPDOCK_FLOAT32, OPDOCK_FLOAT64, OPDOCK_BFLOAT16, OPDOCK_COMPLEX64, OPDOCK_COMPLEX128};
    _Alignas(16) char poison[16];
    memset(poison, POISON, sizeof poison);
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(finding->actual, value_text(poison, dtypes[i], 0).text) == 0) {
            return true;
        }
    }
    return !finding->has_element;
}

void check_initialisation(Case *c) {
    Trial trial = {.memory.output_fill = POISON, .copies_inputs = true};
    journal_stage(CHECK_UNINITIALISED, "when outputs start as bytes of 0x%X, not 0", POISON);
    Finding *finding = expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
    if (finding) {
        finding->check = is_poison(finding) ? CHECK_UNWRITTEN : CHECK_UNINITIALISED;
        return;
    }
    trial.memory.output_fill = NAN_POISON;
    journal_stage(CHECK_UNINITIALISED, "when outputs start as bytes of 0x%X, not 0", NAN_POISON);
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS) || !c->used_scratch) {
        return;
    }
    trial.memory =
        (MemoryPlan){.side = GUARD_END, .scratch_fill = c->number % 2 ? POISON : NAN_POISON};
    journal_stage(CHECK_UNINITIALISED, "when scratch starts as bytes of 0x%X, not 0",
                  trial.memory.scratch_fill);
    (void)expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
}

/* The bytes that each run loses, or 0. The heap also grows while malloc's caches fill, but not in
 * round after round, nor by much; and they cannot hide a leak for a whole round. */
static int64_t leak_per_run(const Call *call, const Trial *trial) {
    enum { RUNS = 8, ROUNDS = 32, BEYOND_DOUBT = 4 << 20 };
    run_and_forget(call, trial);
    const int64_t start = heap_in_use();
    int64_t grown = 0;
    int rounds = 0;
    for (; rounds < ROUNDS && (rounds < 3 || grown < BEYOND_DOUBT); rounds++) {
        for (int i = 0; i < RUNS; i++) {
            run_and_forget(call, trial);
        }
        const int64_t before = grown;
        grown = heap_in_use() - start;
        if (grown < before + RUNS) {
            return 0;
        }
    }
    return grown / rounds / RUNS;
}

void check_leaks(Case *c) {
    const Trial trial = {.copies_inputs = c->used_cache};
    const int64_t bytes = c->is_large ? 0 : leak_per_run(&c->call, &trial);
    if (bytes && c->call.op->createOpState) {
        Trial on_one_state = trial;
        REQUIRE(draft_bind, &c->draft, c->rig.watched, &on_one_state.binding);
        if (!leak_per_run(&c->call, &on_one_state)) {
            report(CHECK_STATE_LEAK, "each state leaves about %" PRId64 " bytes behind%s", bytes,
                   c->call.op->destroyOpState ? "" : ", and there is no destroyOpState");
        }
        opdock_binding_release(on_one_state.binding);
    }
    if (bytes && !journal->has_fault) {
        report(CHECK_LEAK, "each call leaves about %" PRId64 " bytes behind", bytes);
    }
}

void check_failed_allocations(Case *c) {
    const int count =
        c->allocations < MAX_FAILED_ALLOCATIONS ? c->allocations : MAX_FAILED_ALLOCATIONS;
    for (int failing = 1; !c->is_large && !journal->has_fault && failing <= count; failing++) {
        const Trial trial = {.memory.failing = failing, .copies_inputs = true};
        Outcome outcome;
        journal_stage(CHECK_FAILED_ALLOCATION, "when allocation %d of %d fails", failing,
                      c->allocations);
        run(&c->call, &trial, &outcome);
        if (outcome.status == OPDOCK_OK || outcome.status == OPDOCK_BAD_PLUGIN) {
            (void)compare_outcomes(&c->call, &c->reference, &outcome, CLOSE,
                                   CHECK_FAILED_ALLOCATION);
        }
        outcome_release(&outcome);
        const int64_t bytes = journal->has_fault ? 0 : leak_per_run(&c->call, &trial);
        if (bytes) {
            report(CHECK_LEAK, "each call leaves about %" PRId64 " bytes behind", bytes);
        }
    }
}
