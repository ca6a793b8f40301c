#include "check/harness/case.h"

#include "check/job/heap.h"
#include "check/job/jobs.h"
#include "check/job/watch.h"
#include "samples/values.h"

/* A call whose tensors hold more values than this is large. */
#define MANY_VALUES 4000

/* The checker cannot know that an operator's work grows with the cube of the sizes that it chose.
 */
#define GROWN_CASE_SECONDS 1.0

static int64_t count_values(OpdockTensor *const *tensors) {
    int64_t count = 0;
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        count += tensors[i] ? opdock_tensor_view(tensors[i])->count : 0;
    }
    return count;
}

/* An operator may refuse any call but those that its samples promise. */
static void note_refusal(Case *c) {
    const OpdockError *error = &c->reference.error;
    if (error->code == OPDOCK_BAD_PLUGIN) {
        report(check_for_complaint(error, CHECK_CONTRACT), "%s", error->message);
    } else if (is_promised(c->subject, &c->samples, c->number)) {
        report(CHECK_SAMPLE, "forward refused a call that a sample allows: %s", error->message);
    }
    SET_TEXT(journal->refusal, "%s", error->message);
}

/* The rest of the case does without it. An adapter cannot always know that there is none. */
static void note_refused_backward(Case *c) {
    const OpdockError *error = &c->reference.error;
    const bool is_missing = error->code == OPDOCK_UNSUPPORTED;
    if (error->code == OPDOCK_BAD_PLUGIN) {
        note_refusal(c);
    } else if (c->number < c->samples.count && !(is_missing && c->subject->is_adapted)) {
        report(is_missing ? CHECK_MISSING_BACKWARD : CHECK_GRADIENT,
               "backward refused a call that forward took: %s", error->message);
    }
    c->call.forward_only = true;
    c->reference.status = OPDOCK_OK;
}

/* Returns whether there is a result to check. */
static bool run_reference(Case *c) {
    Outcome *reference = &c->reference;
    const Trial trial = {.memory = {.side = GUARD_END, .fences_arguments = true},
                         .forward_only = true};
    watch.used_cache = watch.used_scratch = false;
    run(&c->call, &trial, reference);
    journal->kernel_ran = reference->status == OPDOCK_OK;
    if (!journal->kernel_ran) {
        note_refusal(c);
        return false;
    }
    run_backward(&c->call, &trial, reference);
    if (reference->status != OPDOCK_OK) {
        note_refused_backward(c);
    }
    c->allocations = allocator.count;
    c->used_cache = watch.used_cache;
    c->used_scratch = watch.used_scratch || watch.used_cache;
    c->is_large = count_values(reference->inputs) + count_values(reference->outputs) > MANY_VALUES;
    return true;
}

bool case_goes_on(const Case *c) {
    const bool has_grown = c->draft.recipe.sizing != SIZES_SMALL;
    return !journal->has_fault && !(has_grown && job_seconds() > GROWN_CASE_SECONDS);
}

/* The order matters: each step relies on those before it, so that a fault gets its own name. */
static void check_call(Case *c) {
    static void (*const steps[])(Case *) = {check_inference,
                                            check_repeats,
                                            check_initialisation,
                                            check_leaks,
                                            check_failed_allocations,
                                            check_gradient_forms,
                                            check_variants,
                                            check_against_dense,
                                            check_gradient_values,
                                            check_state_reuse,
                                            check_parallel_loops,
                                            check_concurrent_calls,
                                            check_reload};
    call_draw(&c->call, &c->random);
    if (!c->subject->is_adapted) {
        heap_intercept((const void *)call_kernel(&c->call)->forward);
    }
    const bool has_result = run_reference(c);
    for (int i = 0; has_result && case_goes_on(c) && i < COUNT_OF(steps); i++) {
        steps[i](c);
        journal_plain_stage();
    }
}

void run_case(const Subject *subject, int number) {
    Case c = {.subject = subject, .number = number, .random = random_stream(subject->seed, number)};
    rig_open(&c.rig, subject->path, subject->op, NULL);
    REQUIRE(samples_add, &c.samples, c.rig.op, subject->samples);
    if (choose_call(&c.call, &c.draft, &c.rig, &c.samples, number, &c.random)) {
        journal->kernel = c.call.kernel;
        SET_TEXT(journal->kernel_name, "%s", call_kernel(&c.call)->name);
        (checked_device.type == OPDOCK_CPU ? check_call : check_on_gpu)(&c);
    }
    outcome_release(&c.reference);
    call_close(&c.call);
    samples_free(&c.samples);
    rig_close(&c.rig);
}
