/* From the words PLUGIN OP INPUT... NAME=VALUE... to a bound operator and its input tensors.
 *
 *   Job job;
 *   int status = job_bind(arguments, &job);
 *   if (status == EXIT_SUCCESS) {
 *       status = job_read_inputs(arguments, &job);
 *   }
 *   ... opdock_forward(job.binding, ...) ...
 *   job_release(&job);
 *
 * Both steps return an exit status, having reported any failure.
 */
#ifndef OPDOCK_CLI_JOB_H
#define OPDOCK_CLI_JOB_H

#include "command.h"

typedef struct Job {
    OpdockHost *host;
    OpdockPlugin *plugin;
    OpdockBinding *binding;
    const OpdockOpDef *op; /* as bound */
    OpdockDType dtype;     /* from --dtype, or 0 */
    /* One of each for every input of `op`; NULL where no file was named. */
    const char *paths[OPDOCK_MAX_ARGS];
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    int num_files;
} Job;

/* Sets up `job`, which needs job_release() even after a failure: opens a host as open_host() does,
 * loads the plugin, binds the operator and gives each file to an input. It reads no file. */
int job_bind(const Arguments *arguments, Job *job);

/* Reads the files, in the dtypes and storage types that the operator takes. */
int job_read_inputs(const Arguments *arguments, Job *job);

void job_release(Job *job);

#endif
