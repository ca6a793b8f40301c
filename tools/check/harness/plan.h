/* Decides which calls of an operator are checked. */
#ifndef OPDOCK_CHECK_PLAN_H
#define OPDOCK_CHECK_PLAN_H

#include "call.h"

/* What the jobs for one operator work on. */
typedef struct Subject {
    const char *path;
    const char *op;
    const char *samples; /* for planning, those to add; for a case, all that the plan has */
    bool samples_are_guessed;
    bool is_adapted; /* the library was written for another host, and loads through an adapter */
    uint64_t seed;
} Subject;

/* The answer of the planning job. */
typedef struct Plan {
    int num_cases; /* 0 if no call could be made */
    int num_kernels;
    bool samples_are_guessed;
    char samples[1 << 19];
} Plan;

/* A job. Gathers or guesses the samples, and checks them and the kernels against inference. */
void plan_operator(Monitor *monitor, const Subject *subject);

/* Opens the call of a case, or returns false if the operator refuses all that was tried. The first
 * cases are the samples as they stand; the rest take the kernels in turn, and vary the samples. */
bool choose_call(Call *call, Draft *draft, const Rig *rig, const Samples *samples, int number,
                 Random *random);

extern const Check CHECK_SAMPLE;

#endif
