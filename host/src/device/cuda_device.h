/* GPUs, and queueing work on their streams. Everything happens in a device's primary context, which
 * torch, CuPy and CUDA's runtime use too. Each function makes that context current for itself. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "cuda_driver.h"

typedef struct Gpu Gpu;

/* The GPUs that one host has used. They are opened on first use. */
typedef struct Gpus {
    _Atomic(Gpu *) newest;
    uint64_t pool_bytes; /* the released memory that each may keep */
    void *(*allocate)(void *context, int32_t device_id, void *stream, size_t bytes);
    void (*deallocate)(void *context, int32_t device_id, void *stream, void *block, size_t bytes);
    void *context;
} Gpus;

/* Waits for their work, and gives what their pools keep back to the driver. */
void gpus_empty_pools(Gpus *gpus);

/* Waits for their work. */
void gpus_close(Gpus *gpus);

/* A stream, as the owner of some device memory: that is allocated, and later freed, in its order.
 */
typedef struct Queue {
    Gpu *gpu;
    CudaStream stream;
    _Atomic(struct StreamUse *) uses;
    _Atomic(CudaEvent) published;
} Queue;

OpdockStatus queue_open(Gpus *gpus, int32_t device_id, void *stream, Queue *queue,
                        OpdockError *error);
void queue_close(Queue *queue);

/* Makes the device current for a plugin's code, and then the one that was current before. */
bool queue_enter(const Queue *queue);
void queue_leave(const Queue *queue);

/* These give NULL or false if the driver refuses, which callers report as a lack of memory.
 * queue_explain() then corrects that. None waits for the GPU but queue_finish(). */
void *queue_allocate(const Queue *queue, size_t bytes);
void queue_free(const Queue *queue, void *block, size_t bytes);
bool queue_copy(const Queue *queue, void *to, const void *from, size_t bytes);
bool queue_zero(const Queue *queue, void *to, size_t bytes);
bool queue_finish(const Queue *queue);

/* Launches a kernel of cuda_kernels.cu over `count` items. */
bool queue_launch(const Queue *queue, const char *kernel, int64_t count, void *job);

/* Adds the device to a report of no memory, or replaces it with what the driver really said. */
OpdockStatus queue_explain(const Queue *queue, OpdockStatus status, OpdockError *error);

/* ---- Between streams ----------------------------------------------------------------------- */

/* Says that the work so far on `user` uses the memory of `owner`, which must not be freed before
 * that work is done. */
void queue_record_use(Queue *owner, const Queue *user);

/* Makes later work on `queue` wait for the work so far on `earlier`. */
bool queue_follow(const Queue *queue, const Queue *earlier);

/* For what the caller cannot see, and so cannot order: a cache entry, say. After `writer` has
 * published it through its owner, a `user` on any stream awaits the owner before it reads. */
bool queue_publish(Queue *owner, const Queue *writer);
bool queue_await(const Queue *user, const Queue *owner);
