/* The stand-in for libcuda.so.1: what it offers besides the driver's own functions.
 *
 * It is as unforgiving as CUDA's rules allow. Work runs only when its stream is synchronised or
 * waited for. Device memory starts as junk, cannot be touched by the CPU or by another device, and
 * under AddressSanitizer exists only from its allocation to its release in stream order.
 * $STAND_IN_DEVICES sets the number of devices (default 2). */
#ifndef OPDOCK_STAND_IN_H
#define OPDOCK_STAND_IN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STAND_IN_API __attribute__((visibility("default")))

/* ---- For tests ----------------------------------------------------------------------------- */

typedef struct StandInCounts {
    int64_t blocks;  /* allocated, and not yet passed to cuMemFreeAsync() */
    int64_t handles; /* live events, streams, pools, modules, and retained or pushed contexts */
    int64_t launches;
    int64_t synchronizations;
    int64_t misuses; /* calls that broke CUDA's rules; each is also printed */
} StandInCounts;

STAND_IN_API void stand_in_counts(StandInCounts *counts);

/* Makes one call fail with `result`: the one after `skip` more calls of the function `name`, or,
 * with NULL, of any function that does not give something back. Returns whether the previous such
 * failure happened. A negative `skip` asks for none. */
STAND_IN_API bool stand_in_fail(const char *name, int64_t skip, unsigned result);

/* ---- For the shim -------------------------------------------------------------------------- */

#define STAND_IN_WARP 32
#define STAND_IN_MAX_PARAMETERS 32

typedef struct StandInIndex {
    unsigned x, y, z;
} StandInIndex;

/* One GPU thread. Its functions let the others of its block run until they can return. */
typedef struct StandInThread {
    StandInIndex thread, block, block_size, grid_size;
    unsigned lane;
    void (*barrier)(void);
    /* Gives `value` to the lanes in `mask`, and gets theirs. Other lanes' places hold junk. */
    void (*exchange)(unsigned mask, uint64_t value, uint64_t values[STAND_IN_WARP]);
} StandInThread;

/* What a CUfunction points to. cuLaunchKernel() copies it. */
typedef struct StandInKernel {
    void (*run)(void (*function)(void), void **arguments, const StandInThread *thread);
    void (*function)(void);
    /* Copies of the arguments with zeros for padding, to look for addresses in; or NULL. */
    void **unpadded;
    unsigned num_parameters;
    size_t sizes[STAND_IN_MAX_PARAMETERS];
} StandInKernel;

/* Runs the work of every stream, as CUDA does before it unloads a library's kernels. */
STAND_IN_API void stand_in_finish(void);

#ifdef __cplusplus
}
#endif

#endif
