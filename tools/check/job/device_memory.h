/* On a GPU the checker has an allocator, and a stream that it can hold back. A GPU has no cheap
 * guard pages, so each block has a margin of known bytes on either side. */
#pragma once

#include "monitor.h"

typedef struct Gpu Gpu;

/* Opens the monitor's GPU for the rest of the job, or ends the job. */
void gpu_open(Monitor *monitor);

/* A trial is one way to run a call. Blocks and margins are filled in the order of their stream. */
typedef struct GpuTrial {
    uint8_t block_fill;
    uint8_t margin_fill;
    bool is_held_back; /* It runs on a side stream, which the default one does not wait for. */
} GpuTrial;

/* Returns the trial's stream. */
void *gpu_begin(Gpu *gpu, GpuTrial trial);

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

/* If the trial says so, this delays its stream's next work until gpu_resume(), or for a few
 * milliseconds if a kernel waits for it first. Work on the default stream then runs too early. */
void gpu_hold_back(Gpu *gpu);
void gpu_resume(Gpu *gpu);

/* Copies within the GPU, on the side stream. */
void gpu_copy(Gpu *gpu, void *to, const void *from, size_t bytes);
