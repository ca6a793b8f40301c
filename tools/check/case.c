#include "case.h"

#include "heap.h"
#include "values.h"
#include "watch.h"

/* A call whose tensors hold more values than this is large. */
#define MANY_VALUES 4000

static int64_t count_values(OpdockTensor *const *tensors) {
    int64_t count = 0;
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        count += tensors[i] ? opdock_tensor_view(tensors[i])->count : 0;
    }
    return count;
}

/* Returns whether there is a result to check. An operator may refuse any call but those that its
 * samples promise. */
static bool run_reference(Case *c) {
    const Outcome *reference = &c->reference;
    watch.used_cache = watch.used_scratch = false;
    run(&c->call, &(Trial){.memory = {.side = GUARD_END, .fences_arguments = true}}, &c->reference);
    c->allocations = allocator.count;
    c->used_cache = watch.used_cache;
    c->used_scratch = watch.used_scratch || watch.used_cache;
    c->is_large = count_values(reference->inputs) + count_values(reference->outputs) > MANY_VALUES;
    journal->kernel_ran = reference->status == OPDOCK_OK;
    if (reference->status == OPDOCK_BAD_PLUGIN) {
        report(check_for_complaint(&reference->error, CHECK_CONTRACT), "%s",
               reference->error.message);
    } else if (reference->status != OPDOCK_OK && is_promised(c->subject, &c->samples, c->number)) {
        report(CHECK_SAMPLE, "%s refused a call that a sample allows: %s",
               reference->failed_in_backward ? "backward" : "forward", reference->error.message);
    } else if (reference->status != OPDOCK_OK) {
        SET_TEXT(journal->refusal, "%s", reference->error.message);
    }
    return reference->status == OPDOCK_OK || reference->failed_in_backward;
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
    for (int i = 0; has_result && !journal->has_fault && i < COUNT_OF(steps); i++) {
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
