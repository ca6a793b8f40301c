/* OpResource.parallel_for runs a loop on the host's threads or the embedder's. */
#include <fenv.h>

#include "services.h"

typedef struct Loop {
    Resource *resource;
    int64_t length, grain, chunks;
    OpdockLoopBody body;
    void *arg;
    femode_t mode;
    const OpdockHost *interrupter; /* the host, if its embedder may stop this loop */
    /* This lists each worker's thread, or 0, so that a nested loop can find its worker.
     * Thread-local storage would allocate, or else could keep dlopen() from loading this
     * library. */
    _Atomic pthread_t *threads;
} Loop;

static void ask_embedder(const Loop *loop) {
    Resource *resource = loop->resource;
    if (resource->status == OPDOCK_OK && pthread_equal(resource->activity.thread, pthread_self()) &&
        loop->interrupter->interrupted(loop->interrupter->context)) {
        resource_fail(resource, OPDOCK_INTERRUPTED, "it was interrupted");
    }
}

static void run_chunk(const Loop *loop, int64_t index, int32_t worker) {
    const int64_t begin = index * loop->grain;
    if (loop->interrupter) {
        ask_embedder(loop);
    }
    if (atomic_load_explicit(&loop->resource->status, memory_order_relaxed) == OPDOCK_OK) {
        loop->body(loop->arg, begin,
                   loop->length - begin < loop->grain ? loop->length : begin + loop->grain, worker);
    }
}

static void run_task(void *arg, int64_t index, int32_t worker) {
    const Loop *loop = arg;
    if (!atomic_load_explicit(&loop->threads[worker], memory_order_relaxed)) {
        atomic_store_explicit(&loop->threads[worker], pthread_self(), memory_order_relaxed);
    }
    run_chunk(loop, index, worker);
}

/* The embedder's threads have floating-point modes of their own, and must get them back. A thread
 * may have another worker number in its next task. */
static void run_task_for_embedder(void *arg, int64_t index, int32_t worker) {
    const Loop *loop = arg;
    if (worker < 0 || worker >= loop->resource->table.num_workers) {
        resource_fail(loop->resource, OPDOCK_INVALID,
                      "the executor ran a task as worker %d, but it has %d workers", worker,
                      loop->resource->table.num_workers);
        return;
    }
    femode_t own;
    (void)fegetmode(&own);
    (void)fesetmode(&loop->mode);
    run_task(arg, index, worker);
    (void)fesetmode(&own);
    atomic_store_explicit(&loop->threads[worker], 0, memory_order_relaxed);
}

static void run_outermost(Frame *frame, Loop *loop) {
    Resource *resource = &frame->resource;
    _Atomic pthread_t threads[MAX_THREADS];
    for (int32_t worker = 0; worker < resource->table.num_workers; worker++) {
        atomic_init(&threads[worker], 0);
    }
    loop->threads = threads;
    Activity *activity = &resource->activity;
    atomic_store_explicit(&activity->num_helpers, resource->table.num_workers,
                          memory_order_relaxed);
    atomic_store_explicit(&activity->helpers, threads, memory_order_release);
    atomic_store_explicit(&resource->loop, loop, memory_order_release);
    const OpdockExecutor *executor = frame->invocation->executor;
    if (executor && loop->chunks > 1) {
        (void)fegetmode(&loop->mode);
        executor->run(executor->context, loop->chunks, run_task_for_embedder, loop);
    } else {
        thread_pool_run(&frame->binding->host->pool,
                        loop->chunks > 1 ? resource->table.num_workers : 1, loop->chunks, run_task,
                        loop);
    }
    atomic_store_explicit(&activity->helpers, NULL, memory_order_relaxed);
    atomic_store_explicit(&resource->loop, NULL, memory_order_relaxed);
}

static void run_nested(const Loop *outermost, const Loop *loop) {
    for (int32_t worker = 0; worker < loop->resource->table.num_workers; worker++) {
        if (pthread_equal(outermost->threads[worker], pthread_self())) {
            for (int64_t index = 0; index < loop->chunks; index++) {
                run_chunk(loop, index, worker);
            }
            return;
        }
    }
    resource_blame(loop->resource, CAUSE(OPDOCK_CAUSE_WRONG_THREAD),
                   "parallel_for was called from a thread other than the loop's");
}

OpdockStatus service_parallel_for(OpResource *res, int64_t length, int64_t grain,
                                  OpdockLoopBody body, void *arg) {
    Resource *resource = (Resource *)res;
    const Loop *outermost = resource->loop;
    if (!outermost) {
        OPDOCK_TRY(resource_check_use(resource, "parallel_for"));
    }
    if (length < 0 || grain < 1) {
        return resource_fail(resource, OPDOCK_BAD_PLUGIN,
                             "parallel_for got length %" PRId64 " and grain %" PRId64
                             "; they must be at least 0 and 1",
                             length, grain);
    }
    Loop loop = {.resource = resource,
                 .length = length,
                 .grain = grain,
                 .chunks = length <= grain ? length > 0 : (length - 1) / grain + 1,
                 .body = body,
                 .arg = arg};
    const OpdockBinding *binding = ((Frame *)res)->binding;
    if (loop.chunks > 1 && binding_is_interruptible(binding)) {
        loop.interrupter = binding->host;
    }
    if (outermost) {
        run_nested(outermost, &loop);
    } else {
        run_outermost((Frame *)res, &loop);
    }
    return resource->status;
}
