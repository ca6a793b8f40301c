/* From the words PLUGIN OP INPUT... NAME=VALUE... to a bound operator and its input tensors.
 *
 *   job_load -> job_bind -> job_read_inputs -> opdock_forward(job.binding, ...) -> job_release
 *
 * The first three return an exit status, having reported any failure.
 */
#ifndef OPDOCK_CLI_REQUEST_H
#define OPDOCK_CLI_REQUEST_H

#include <stdio.h>

#include "command.h"

enum { PLUGIN_WORD, OP_WORD, FIRST_FREE_WORD };

typedef struct Job {
    OpdockHost *host;
    OpdockPlugin *plugin;
    OpdockBinding *binding;
    const OpdockOpDef *op;        /* as bound, once it is */
    OpdockDType dtype;            /* from --dtype, or 0 */
    OpdockDeviceType device_type; /* from --device */
    int32_t device_id;
    /* One of each for every input of `op`; NULL where no file was named. */
    const char *paths[OPDOCK_MAX_ARGS];
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    int num_files;
} Job;

/* Returns the length of NAME in NAME=VALUE, or 0 if the word is a path. */
size_t name_length(const char *word);

/* Says whether the word is `name`=VALUE. */
bool has_name(const char *word, const char *name);

/* Sets up `job`, which needs job_release() even after a failure: opens a host as open_host() does,
 * loads the plugin and finds the operator. */
int job_load(const Arguments *arguments, Job *job);

bool job_names_files(const Arguments *arguments, const Job *job);

/* Binds the operator and gives each file to an input. It reads no file. */
int job_bind(const Arguments *arguments, Job *job);

/* Reads the files, in the dtypes and storage types that the operator takes. */
int job_read_inputs(const Arguments *arguments, Job *job);

/* Replaces each input with its copy on the job's device. */
OpdockStatus job_move_inputs(Job *job, OpdockError *error);

/* Waits for the job's GPU, if it has one, and so learns whether its kernels have failed. */
OpdockStatus job_wait(const Job *job, OpdockError *error);

/* Replaces a tensor with its copy on a device. */
OpdockStatus move_tensor(OpdockTensor **tensor, OpdockDeviceType type, int32_t id,
                         OpdockError *error);

/* "cpu", or as in "cuda:0". */
typedef struct DeviceText {
    char text[24];
} DeviceText;
DeviceText job_device(const Job *job);

/* A line for each input, and one that names the kernel that ran. */
void print_inputs(FILE *file, const Job *job);
void print_kernel(FILE *file, const Job *job, const OpdockInvocation *invocation);

void job_release(Job *job);

#endif
