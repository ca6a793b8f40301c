/* A job runs a plugin's code in a child process, so a crash, an exit or a hang is only a finding.
 */
#pragma once

#include "monitor.h"

typedef struct JobLimits {
    int processes; /* So many run at once. With 0 the jobs run in this process, for a debugger. */
    int timeout;   /* Each call of the plugin may take so many seconds. */
    bool may_print;
} JobLimits;

/* `work` runs for each index from `first` up to `end`, with a fresh journal in the monitor. Then
 * `done` runs in this process with that journal. Once it returns false, no further job starts. */
typedef struct Jobs {
    int first;
    int end;
    void (*work)(void *context, int index);
    bool (*done)(void *context, int index);
    void *context;
} Jobs;

OpdockStatus jobs_run(Monitor *monitor, const Jobs *jobs, const JobLimits *limits,
                      OpdockError *error);

/* Frees what jobs that ran in this process have left in the monitor. */
void monitor_release(Monitor *monitor);
