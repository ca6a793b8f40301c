/* Calls of every operator that we ship or show, chosen as the checker chooses its cases. */
#ifndef OPDOCK_TESTS_WORKLOAD_H
#define OPDOCK_TESTS_WORKLOAD_H

#include <stdbool.h>

#include <opdock/host.h>

/* It needs no plugin to stay loaded. */
typedef struct Job {
    const char *path;
    int number;    /* among its operator's jobs */
    bool is_first; /* of its plugin's */
    char name[64];
    char description[256];
    int kernel; /* the place of the one that runs */
    uint32_t num_inputs;
    int64_t size;    /* the values that its first input stores */
    uint64_t digest; /* of its results, on one thread and with nothing amiss */
} Job;

/* From a command line of "ROUNDS PLUGIN...": for each operator its samples, and then ROUNDS calls
 * for each of its kernels. The list ends with NULL. */
Job **plan_jobs(int count, char **words);
void free_jobs(Job **jobs);

OpdockStatus bind_job(const Job *job, OpdockPlugin *plugin, OpdockBinding **binding,
                      OpdockError *error);

/* The same inputs each time. They need releasing even after a failure. */
OpdockStatus draw_inputs(const Job *job, OpdockHost *host, OpdockTensor **inputs,
                         OpdockError *error);
void release_all(OpdockTensor **tensors, uint32_t count);

/* Runs forward, on copies of the inputs that it mutates, and backward for every gradient that it
 * offers. The digest covers each bit of what they give. */
OpdockStatus perform(const Job *job, OpdockHost *host, OpdockBinding *binding,
                     OpdockTensor *const *inputs, uint64_t *digest, OpdockError *error);

#endif
