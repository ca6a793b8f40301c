/* Runs a plugin's code in child processes, so that a crash, an exit or a hang is only a finding. */
#ifndef OPDOCK_CHECK_JOBS_H
#define OPDOCK_CHECK_JOBS_H

#include "journal.h"

typedef struct JobLimits {
    int processes; /* at once; 0 runs the jobs in this process, for a debugger */
    int timeout;   /* in seconds, for each call of the plugin */
    bool may_print;
} JobLimits;

/* Runs `work` for each index from `first` up to `end`, each with a fresh `journal`, and then `done`
 * in this process with that journal. Once `done` returns false, no further job starts. */
typedef struct Jobs {
    int first;
    int end;
    void (*work)(void *context, int index);
    bool (*done)(void *context, int index);
    void *context;
} Jobs;

OpdockStatus jobs_run(const Jobs *jobs, const JobLimits *limits, OpdockError *error);

/* In a job: restarts its time limit. */
void job_heartbeat(void);

/* In a job: the processor time that it has used, or 0 if it has no time limit. */
double job_seconds(void);

/* In a job: ends it at once, with what its journal has. */
_Noreturn void job_end(void);

/* A steady clock, in seconds. */
double seconds_now(void);

#endif
