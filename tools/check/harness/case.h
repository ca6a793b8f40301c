/* A case is one call, drawn from the seed and its number, and every check of it. */
#ifndef OPDOCK_CHECK_CASE_H
#define OPDOCK_CHECK_CASE_H

#include "compare.h"
#include "plan.h"

typedef struct Case {
    const Subject *subject;
    int number;
    Random random;
    Rig rig;
    Samples samples;
    Draft draft;
    Call call;
    Outcome reference; /* of the first run, with which the others are compared */
    int allocations;   /* that its hooks made */
    bool used_scratch;
    bool used_cache;
    bool is_large; /* so that a check which needs many runs must be sparing */
} Case;

/* A job. */
void run_case(const Subject *subject, int number);

/* False after a fault, and once sizes that the checker has enlarged have cost too much time. */
bool case_goes_on(const Case *c);

/* Its steps, each of which reports to the journal. The first fault ends the case. */
void check_inference(Case *c);      /* inference.c */
void check_initialisation(Case *c); /* memory.c */
void check_leaks(Case *c);
void check_failed_allocations(Case *c);
void check_repeats(Case *c); /* results.c */
void check_variants(Case *c);
void check_against_dense(Case *c);
void check_gradient_forms(Case *c); /* gradients.c */
void check_gradient_values(Case *c);
void check_parallel_loops(Case *c); /* threads.c */
void check_concurrent_calls(Case *c);
void check_state_reuse(Case *c); /* lifecycle.c */
void check_reload(Case *c);

/* On a GPU, this takes the place of them all. */
void check_on_gpu(Case *c); /* device.c */

#endif
