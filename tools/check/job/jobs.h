/* A job runs a plugin's code in a child process, so a crash, an exit or a hang is only a finding.
 */
#pragma once

#include "monitor.h"

/* `work` runs for each index from `first` up to `end`, with a fresh journal in the monitor. Then
 * `done` runs in this process with that journal. Once it returns false, no further job starts. */
typedef struct Jobs {
    int first;
    int end;
    void (*work)(void *context, int index);
    bool (*done)(void *context, int index);
    void *context;
} Jobs;

OpdockStatus jobs_run(Monitor *monitor, const Jobs *jobs, OpdockError *error);
