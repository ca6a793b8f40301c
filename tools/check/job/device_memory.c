#include "device_memory.h"

#include "src/device/cuda_driver.h"

static const Check CHECK_NO_DEVICE = {
    "no-device", FAULT, "Check it on a machine with that GPU, or leave out --device."};

#define MARGIN ((size_t)2048)
#define LONGEST_HOLD 0.01 /* This counts seconds. */

typedef struct GpuBlock {
    struct GpuBlock *next;
    CudaAddress start;
    size_t bytes;
    uint8_t margin_fill;
    bool is_live;
} GpuBlock;

struct Gpu {
    const Monitor *monitor;
    CudaDriver driver;
    CudaPool pool;
    CudaStream side_stream;
    GpuTrial trial;
    GpuBlock *blocks;
    atomic_bool is_held;
};

#define DRIVER(gpu, function, ...)                                                                 \
    REQUIRE((gpu)->monitor->journal, cuda_driver_check, &(gpu)->driver, #function,                 \
            (gpu)->driver.function(__VA_ARGS__))

void gpu_open(Monitor *monitor) {
    const CudaPoolProperties properties = {.allocation_type = CUDA_ALLOCATION_PINNED,
                                           .location_type = CUDA_LOCATION_DEVICE,
                                           .device = monitor->device.id};
    CudaContext context = NULL;
    int device = 0;
    OpdockError error;
    if (monitor->gpu) {
        return;
    }
    Gpu *gpu = monitor->gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        give_up(monitor->journal, "out of memory");
    }
    gpu->monitor = monitor;
    if (cuda_driver_open(&gpu->driver, &error) ||
        cuda_driver_check_device(&gpu->driver, monitor->device.id, &error)) {
        report(monitor->journal, CHECK_NO_DEVICE, "%s", error.message);
        job_end(monitor->journal);
    }
    DRIVER(gpu, cuDeviceGet, &device, monitor->device.id);
    DRIVER(gpu, cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(gpu, cuCtxPushCurrent, context);
    DRIVER(gpu, cuMemPoolCreate, &gpu->pool, (const void *)&properties);
    DRIVER(gpu, cuStreamCreate, &gpu->side_stream, CUDA_STREAM_NON_BLOCKING);
}

void *gpu_begin(Gpu *gpu, GpuTrial trial) {
    gpu->trial = trial;
    return trial.is_held_back ? gpu->side_stream : NULL;
}

void *gpu_allocate(void *context, int32_t device_id, void *stream, size_t bytes) {
    Gpu *gpu = ((Monitor *)context)->gpu;
    GpuBlock *block = malloc(sizeof *block);
    CudaAddress base = 0;
    /* The memory exists at once, even for a stream that is held back. */
    if (!block || gpu->driver.cuMemAllocFromPoolAsync(&base, bytes + 2 * MARGIN, gpu->pool, NULL) ||
        gpu->driver.cuMemsetD8Async(base, gpu->trial.margin_fill, bytes + 2 * MARGIN, NULL) ||
        gpu->driver.cuStreamSynchronize(NULL) ||
        gpu->driver.cuMemsetD8Async(base + MARGIN, gpu->trial.block_fill, bytes, stream)) {
        free(block);
        return NULL;
    }
    *block = (GpuBlock){gpu->blocks, base + MARGIN, bytes, gpu->trial.margin_fill, true};
    gpu->blocks = block;
    return (void *)block->start;
}

void gpu_deallocate(void *context, int32_t device_id, void *stream, void *start, size_t bytes) {
    for (GpuBlock *block = ((Monitor *)context)->gpu->blocks; block; block = block->next) {
        block->is_live &= block->start != (uintptr_t)start;
    }
}

/* Finds the written byte that is nearest to the block. */
static void inspect(const Gpu *gpu, const GpuBlock *block, GpuDamage *damage) {
    uint8_t before[MARGIN];
    uint8_t after[MARGIN];
    DRIVER(gpu, cuMemcpyAsync, (uintptr_t)before, block->start - MARGIN, MARGIN, NULL);
    DRIVER(gpu, cuMemcpyAsync, (uintptr_t)after, block->start + block->bytes, MARGIN, NULL);
    DRIVER(gpu, cuStreamSynchronize, NULL);
    for (size_t i = 0; !damage->start && i < MARGIN; i++) {
        const bool past_the_end = after[i] != block->margin_fill;
        if (past_the_end || before[MARGIN - 1 - i] != block->margin_fill) {
            *damage = (GpuDamage){(void *)block->start, block->bytes,
                                  past_the_end ? (int64_t)(block->bytes + i) : -1 - (int64_t)i};
        }
    }
}

GpuDamage gpu_sweep(Gpu *gpu) {
    GpuDamage damage = {0};
    DRIVER(gpu, cuCtxSynchronize, );
    for (GpuBlock **link = &gpu->blocks; *link;) {
        GpuBlock *block = *link;
        inspect(gpu, block, &damage);
        if (block->is_live) {
            link = &block->next;
        } else {
            DRIVER(gpu, cuMemFreeAsync, block->start - MARGIN, NULL);
            *link = block->next;
            free(block);
        }
    }
    return damage;
}

static void wait_while_held(void *context) {
    const Gpu *gpu = context;
    for (const double end = seconds_now() + LONGEST_HOLD; gpu->is_held && seconds_now() < end;) {
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
}

void gpu_hold_back(Gpu *gpu) {
    if (gpu->trial.is_held_back) {
        gpu->is_held = true;
        DRIVER(gpu, cuLaunchHostFunc, gpu->side_stream, wait_while_held, gpu);
    }
}

void gpu_resume(Gpu *gpu) {
    /* A failure shows again when the results are read. */
    (void)gpu->driver.cuStreamSynchronize(NULL);
    gpu->is_held = false;
}

void gpu_copy(Gpu *gpu, void *to, const void *from, size_t bytes) {
    if (bytes) {
        DRIVER(gpu, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, gpu->side_stream);
    }
}
