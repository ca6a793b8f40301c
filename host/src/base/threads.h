/* The host runs parallel loops on this pool of threads. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include <opdock/host.h>

enum { MAX_THREADS = 1024 };

/* Starts a thread that takes none of the embedder's signals. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);

/* A zeroed pool is ready, and starts its threads when it first has work for them. */
typedef struct ThreadPool {
    _Atomic pid_t owner; /* the process that is running a loop on it, or 0 */
    struct Team *team;
} ThreadPool;

/* Does what OpdockExecutor.run does, on up to `num_workers` threads, of which the caller is worker
 * 0. Workers take the caller's floating-point mode. While the pool serves another caller, or if no
 * thread can be started, the caller runs all tasks itself. */
void thread_pool_run(ThreadPool *pool, int32_t num_workers, int64_t count, OpdockTask task,
                     void *arg);

void thread_pool_stop(ThreadPool *pool);
