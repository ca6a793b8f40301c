/* The checker's allocator on a GPU, and a stream that it can hold back. A GPU has no cheap guard
 * pages, so each block has a margin of known bytes on either side. These run in jobs. */
#ifndef OPDOCK_CHECK_DEVICE_MEMORY_H
#define OPDOCK_CHECK_DEVICE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Opens the checked GPU for the rest of the job, or ends the job. */
void gpu_open(void);

/* What new blocks and their margins are filled with, in the order of their stream. */
typedef struct GpuFills {
    uint8_t block;
    uint8_t margin;
} GpuFills;

extern GpuFills gpu_fills;

/* For OpdockHostOptions. A released block is kept until gpu_sweep(). */
void *gpu_allocate(void *context, int32_t device_id, void *stream, size_t bytes);
void gpu_deallocate(void *context, int32_t device_id, void *stream, void *start, size_t bytes);

typedef struct GpuDamage {
    const void *start; /* of the block, or NULL if no margin has been written */
    size_t bytes;
    int64_t offset;
} GpuDamage;

/* Waits for all work, looks at every margin, and frees the blocks that have been released. */
GpuDamage gpu_sweep(void);

/* A stream that the default stream does not wait for. */
void *gpu_side_stream(void);

/* Delays the side stream's next work until gpu_let_go(), or for a few milliseconds if a kernel
 * waits for it first. Work on the default stream then runs too early, and is overwritten. */
void gpu_hold_back(void);
void gpu_let_go(void);

/* A copy within the GPU, on the side stream. */
void gpu_copy(void *to, const void *from, size_t bytes);

#endif
