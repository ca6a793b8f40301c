/* The table of services that a hook gets, and the failure that it may report through them. */
#ifndef OPDOCK_HOST_RESOURCE_H
#define OPDOCK_HOST_RESOURCE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct Resource {
    OpResource table; /* first, so that a service finds the rest */
    _Atomic OpdockStatus status;
    bool in_kernel;              /* then this is the start of a Frame */
    _Atomic(struct Loop *) loop; /* the outermost parallel_for() under way */
    pthread_t thread;
    OpdockError error; /* written by whoever set `status`, or by the host between hooks */
} Resource;

void resource_init(Resource *resource);

/* Fails the call, from any thread, and is `code`. The first failure stands. */
#define RESOURCE_FAIL(resource, code, ...) (resource_fail(resource, code, __VA_ARGS__), (code))
__attribute__((cold))
PRINTF_LIKE(3) void resource_fail(Resource *resource, OpdockStatus code, const char *format, ...);

/* Checks that a service is called in a kernel, on its thread and outside parallel_for(). */
OpdockStatus resource_check_use(Resource *resource, const char *service);

OpdockStatus resource_failure(Resource *resource, OpdockStatus returned, const char *hook);

/* What a hook has come to. A reported failure counts whatever the hook returned. */
static inline OpdockStatus resource_result(Resource *resource, OpdockStatus returned,
                                           const char *hook) {
    return (returned | resource->status) == OPDOCK_OK ? OPDOCK_OK
                                                      : resource_failure(resource, returned, hook);
}

/* The services, each in the file of its subject: scratch.c, cache.c, sizing.c and parallel.c. */
void *service_alloc_cpu(OpResource *res, int64_t count, int64_t item_size);
void *service_alloc_gpu(OpResource *res, int64_t count, int64_t item_size);
const void *service_pattern_cache(OpResource *res, const MXTensor *tensor, uint64_t tag,
                                  OpdockDeviceType where, int64_t count, int64_t item_size,
                                  OpdockCacheFill fill, void *arg);
OpdockStatus service_alloc_dense(OpResource *res, MXTensor *output);
OpdockStatus service_alloc_sparse(OpResource *res, MXTensor *output, int64_t nnz);
OpdockStatus service_share_pattern(OpResource *res, MXTensor *output, const MXTensor *input);
OpdockStatus service_parallel_for(OpResource *res, int64_t length, int64_t grain,
                                  OpdockLoopBody body, void *arg);

#endif
