/* On a GPU the checker has an allocator, and a stream that it can hold back. A GPU has no cheap
 * guard pages, so each block has a margin of known bytes on either side. */
#pragma once

#include "monitor.h"

typedef struct Gpu Gpu;

/* Opens the monitor's GPU for the rest of the job, or ends the job. */
void gpu_open(Monitor *monitor);

/* New blocks and their margins are filled with these bytes, in the order of their stream. */
typedef struct GpuFills {
    uint8_t block;
    uint8_t margin;
} GpuFills;

void gpu_set_fills(Gpu *gpu, GpuFills fills);

/* A host takes these two, with the monitor as context. A released block stays until gpu_sweep(). */
void *gpu_allocate(void *context, int32_t device_id, void *stream, size_t bytes);
void gpu_deallocate(void *context, int32_t device_id, void *stream, void *start, size_t bytes);

typedef struct GpuDamage {
    const void *start; /* The block starts here. It is NULL if no margin has been written. */
    size_t bytes;
    int64_t offset;
} GpuDamage;

/* Waits for all work, looks at every margin, and frees the blocks that have been released. */
GpuDamage gpu_sweep(Gpu *gpu);

/* Returns a stream that the default stream does not wait for. */
void *gpu_side_stream(const Gpu *gpu);

/* Delays the side stream's next work until gpu_resume(), or for a few milliseconds if a kernel
 * waits for it first. Work on the default stream then runs too early, and is overwritten. */
void gpu_hold_back(Gpu *gpu);
void gpu_resume(Gpu *gpu);

/* Copies within the GPU, on the side stream. */
void gpu_copy(Gpu *gpu, void *to, const void *from, size_t bytes);
