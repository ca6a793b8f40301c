/* The checker's allocator. It can put a block against a page that faults, poison it, or fail. */
#ifndef OPDOCK_CHECK_GUARD_H
#define OPDOCK_CHECK_GUARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A block can touch a guard page with only one of its ends. On the other side it has a margin of
 * known bytes, which shows writes but not reads. */
typedef enum GuardSide { GUARD_NONE, GUARD_END, GUARD_START } GuardSide;

/* How a thread's allocations behave. Zero gives plain, zeroed memory. */
typedef struct MemoryPlan {
    GuardSide side;
    uint8_t output_fill;
    uint8_t scratch_fill;
    bool fences_arguments; /* as fence_raise() describes */
    int failing;           /* which of the allocations that hooks make, from 1 */
} MemoryPlan;

typedef struct Allocator {
    MemoryPlan plan;
    bool in_hook;
    bool is_scratch; /* what is allocated now */
    int count;       /* of allocations that hooks have made */
} Allocator;

extern _Thread_local Allocator allocator;

typedef struct GuardedBlock {
    char *start;
    size_t bytes;
    uint8_t margin_fill;
    bool is_live;
    bool is_scratch;
} GuardedBlock;

/* For OpdockHostOptions. Only one thread may make guarded blocks. */
void *guard_allocate(void *context, size_t bytes, size_t alignment);
void guard_deallocate(void *context, void *start, size_t bytes);

/* A guarded block of no bytes, or NULL. */
void *guard_nothing(void);

/* Counts an allocation, and says whether it is the one to fail. */
bool allocation_fails(void);

/* The guarded block at or near an address, or NULL. */
const GuardedBlock *guard_find(const void *address);

/* Makes the guarded block that holds `address` read-only, or writable again. */
void guard_freeze(const void *address, bool frozen);

/* A byte in the margin of a live block that has been written, or NULL. */
const char *guard_find_damage(void);

#endif
