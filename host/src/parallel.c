/* OpResource.parallel_for, on the host's threads or the embedder's. */
#include <fenv.h>

#include "frame.h"

typedef struct Loop {
    Resource *resource;
    int64_t length, grain;
    OpdockLoopBody body;
    void *arg;
    femode_t mode;
} Loop;

static void run_chunk(void *arg, int64_t index, int32_t worker) {
    const Loop *loop = arg;
    const int64_t begin = index * loop->grain;
    if (atomic_load_explicit(&loop->resource->status, memory_order_relaxed) == OPDOCK_OK) {
        loop->body(loop->arg, begin,
                   loop->length - begin < loop->grain ? loop->length : begin + loop->grain, worker);
    }
}

/* The embedder's threads have floating-point modes of their own, and must get them back. */
static void run_chunk_for_embedder(void *arg, int64_t index, int32_t worker) {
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
    run_chunk(arg, index, worker);
    (void)fesetmode(&own);
}

OpdockStatus service_parallel_for(OpResource *res, int64_t length, int64_t grain,
                                  OpdockLoopBody body, void *arg) {
    Resource *resource = (Resource *)res;
    const bool nested = resource->in_loop;
    if (!nested) {
        OPDOCK_TRY(resource_check_use(resource, "parallel_for"));
    }
    if (length < 0 || grain < 1) {
        return RESOURCE_FAIL(resource, OPDOCK_BAD_PLUGIN,
                             "parallel_for got length %" PRId64 " and grain %" PRId64
                             "; they must be at least 0 and 1",
                             length, grain);
    }
    const Frame *frame = (Frame *)res;
    const int64_t chunks = length <= grain ? length > 0 : (length - 1) / grain + 1;
    Loop loop = {.resource = resource, .length = length, .grain = grain, .body = body, .arg = arg};
    if (nested) {
        thread_pool_run(NULL, 1, chunks, run_chunk, &loop);
        return resource->status;
    }
    atomic_store_explicit(&resource->in_loop, true, memory_order_relaxed);
    if (frame->executor && chunks > 1) {
        (void)fegetmode(&loop.mode);
        frame->executor->run(frame->executor->context, chunks, run_chunk_for_embedder, &loop);
    } else {
        thread_pool_run(&frame->binding->host->pool, chunks > 1 ? res->num_workers : 1, chunks,
                        run_chunk, &loop);
    }
    atomic_store_explicit(&resource->in_loop, false, memory_order_relaxed);
    return resource->status;
}
