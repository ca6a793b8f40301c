/* Where tensors and scratch get their memory: a bounded pool, or the embedder's allocator.
 *
 * Reuse matters more than the cost of malloc: the first touch of fresh pages can take longer than
 * the kernel that fills them. The pool takes no locks, so it works in a forked child. */
#ifndef OPDOCK_HOST_MEMORY_H
#define OPDOCK_HOST_MEMORY_H

#include <stdbool.h>

#include <opdock/host.h>

/* Tensors refer to this and not to the host, and so may outlive it. */
typedef struct Memory Memory;

/* Owned bytes; the pool aligns them to 64. A zeroed Block is empty. */
typedef struct Block {
    void *data;
    size_t bytes;
} Block;

Memory *memory_create(const OpdockHostOptions *options);

/* Drops the host's reference, and stops keeping released memory. */
void memory_close(Memory *memory);

/* An uninitialised object of the host's own, which keeps `memory` alive. It never comes from the
 * embedder's allocator. */
void *memory_new_object(Memory *memory, size_t bytes);
void memory_free_object(Memory *memory, void *object, size_t bytes);

/* Makes a block `count` items long and keeps its contents; `alignment` is the least that its user
 * needs. On success `data` is not NULL, even for no bytes. On failure the block is unchanged. */
bool block_resize(Memory *memory, Block *block, int64_t count, int64_t item_size, size_t alignment);
void block_free(Memory *memory, Block *block);

/* An aligned address for no bytes, since NULL means that values are withheld. */
void *memory_nothing(void);

#endif
