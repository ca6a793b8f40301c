/* Calls of every operator that we ship or show, chosen as the checker chooses its cases. */
#ifndef OPDOCK_TESTS_WORKLOAD_H
#define OPDOCK_TESTS_WORKLOAD_H

#include <stdbool.h>

#include <opdock/host.h>

/* One call of an operator. It stays valid after its plugin has been unloaded. */
typedef struct StressJob {
    const char *path;
    int number;    /* among its operator's jobs */
    bool is_first; /* among the jobs of its plugin */
    bool is_large; /* in its sizes, so that its loops have many chunks */
    char name[64];
    char description[256];
    int kernel; /* the index of the kernel that runs */
    uint32_t num_inputs;
    int64_t size;    /* the values that its first input stores */
    uint64_t digest; /* of its results, on one thread and with nothing amiss */
} StressJob;

/* From a command line of "ROUNDS PLUGIN...": for each operator its samples, and then ROUNDS calls
 * for each of its kernels. The list ends with NULL. */
StressJob **plan_jobs(int count, char **words);
void free_jobs(StressJob **jobs);

OpdockStatus bind_job(const StressJob *job, OpdockPlugin *plugin, OpdockBinding **binding,
                      OpdockError *error);

/* The same inputs each time, which for some jobs are strided or frozen. They need releasing even
 * after a failure. */
OpdockStatus draw_inputs(const StressJob *job, OpdockHost *host, OpdockTensor **inputs,
                         OpdockError *error);
void release_all(OpdockTensor **tensors, uint32_t count);

/* Runs forward, on copies of the inputs that it mutates, and backward for every gradient that it
 * offers. Some jobs go on to forward mode and the curvature. The digest covers each bit of what
 * they give, and the steps of the shape rule. */
OpdockStatus perform(const StressJob *job, OpdockHost *host, OpdockBinding *binding,
                     OpdockTensor *const *inputs, uint64_t *digest, OpdockError *error);

#endif
