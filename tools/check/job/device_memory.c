#include "device_memory.h"

#include <stdlib.h>
#include <time.h>

#include "device.h"
#include "jobs.h"
#include "src/device/cuda_driver.h"

#define MARGIN ((size_t)2048)
#define LONGEST_HOLD 0.01 /* seconds */

typedef struct GpuBlock {
    struct GpuBlock *next;
    CudaAddress start;
    size_t bytes;
    uint8_t margin_fill;
    bool is_live;
} GpuBlock;

Device checked_device = {OPDOCK_CPU, 0};
GpuFills gpu_fills;

static CudaDriver driver;
static CudaPool pool;
static CudaStream side_stream;
static GpuBlock *blocks;
static atomic_bool is_held;

#define DRIVER(function, ...)                                                                      \
    REQUIRE(cuda_driver_check, &driver, #function, driver.function(__VA_ARGS__))

void gpu_open(void) {
    const CudaPoolProperties properties = {.allocation_type = CUDA_ALLOCATION_PINNED,
                                           .location_type = CUDA_LOCATION_DEVICE,
                                           .device = checked_device.id};
    CudaContext context = NULL;
    int device = 0;
    OpdockError error;
    if (pool) {
        return;
    }
    if (cuda_driver_open(&driver, &error) ||
        cuda_driver_check_device(&driver, checked_device.id, &error)) {
        report(CHECK_NO_DEVICE, "%s", error.message);
        job_end();
    }
    DRIVER(cuDeviceGet, &device, checked_device.id);
    DRIVER(cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(cuCtxPushCurrent, context);
    DRIVER(cuMemPoolCreate, &pool, (const void *)&properties);
    DRIVER(cuStreamCreate, &side_stream, CUDA_STREAM_NON_BLOCKING);
}

void *gpu_allocate(void *context, int32_t device_id, void *stream, size_t bytes) {
    GpuBlock *block = malloc(sizeof *block);
    CudaAddress base = 0;
    /* The memory exists at once, even for a stream that is held back. */
    if (!block || driver.cuMemAllocFromPoolAsync(&base, bytes + 2 * MARGIN, pool, NULL) ||
        driver.cuMemsetD8Async(base, gpu_fills.margin, bytes + 2 * MARGIN, NULL) ||
        driver.cuStreamSynchronize(NULL) ||
        driver.cuMemsetD8Async(base + MARGIN, gpu_fills.block, bytes, stream)) {
        free(block);
        return NULL;
    }
    *block = (GpuBlock){blocks, base + MARGIN, bytes, gpu_fills.margin, true};
    blocks = block;
    return (void *)block->start;
}

void gpu_deallocate(void *context, int32_t device_id, void *stream, void *start, size_t bytes) {
    for (GpuBlock *block = blocks; block; block = block->next) {
        block->is_live &= block->start != (uintptr_t)start;
    }
}

/* Finds the written byte that is nearest to the block. */
static void inspect(const GpuBlock *block, GpuDamage *damage) {
    uint8_t before[MARGIN];
    uint8_t after[MARGIN];
    DRIVER(cuMemcpyAsync, (uintptr_t)before, block->start - MARGIN, MARGIN, NULL);
    DRIVER(cuMemcpyAsync, (uintptr_t)after, block->start + block->bytes, MARGIN, NULL);
    DRIVER(cuStreamSynchronize, NULL);
    for (size_t i = 0; !damage->start && i < MARGIN; i++) {
        const bool past_the_end = after[i] != block->margin_fill;
        if (past_the_end || before[MARGIN - 1 - i] != block->margin_fill) {
            *damage = (GpuDamage){(void *)block->start, block->bytes,
                                  past_the_end ? (int64_t)(block->bytes + i) : -1 - (int64_t)i};
        }
    }
}

GpuDamage gpu_sweep(void) {
    GpuDamage damage = {0};
    DRIVER(cuCtxSynchronize, );
    for (GpuBlock **link = &blocks; *link;) {
        GpuBlock *block = *link;
        inspect(block, &damage);
        if (block->is_live) {
            link = &block->next;
        } else {
            DRIVER(cuMemFreeAsync, block->start - MARGIN, NULL);
            *link = block->next;
            free(block);
        }
    }
    return damage;
}

void *gpu_side_stream(void) {
    return side_stream;
}

static void wait_while_held(void *unused) {
    for (const double end = seconds_now() + LONGEST_HOLD; is_held && seconds_now() < end;) {
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
}

void gpu_hold_back(void) {
    is_held = true;
    DRIVER(cuLaunchHostFunc, side_stream, wait_while_held, NULL);
}

void gpu_let_go(void) {
    (void)driver.cuStreamSynchronize(NULL); /* a failure shows again when the results are read */
    is_held = false;
}

void gpu_copy(void *to, const void *from, size_t bytes) {
    if (bytes) {
        DRIVER(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, side_stream);
    }
}
