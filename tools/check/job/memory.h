/* The checker controls the memory that a plugin works in, and explains an access that strays. */
#pragma once

#include "monitor.h"

/* A block can touch a guard page with only one of its ends. On the other side it has a margin of
 * known bytes, which shows writes but not reads. */
typedef enum GuardSide { GUARD_NONE, GUARD_END, GUARD_START } GuardSide;

/* A plan says how a thread's allocations behave. A plan of zeros gives plain, zeroed memory. */
typedef struct MemoryPlan {
    GuardSide side;
    uint8_t output_fill;
    uint8_t scratch_fill;
    bool fences_arguments; /* fence_raise() describes this. */
    int failing;           /* The hooks' allocation with this number, counted from 1, fails. */
} MemoryPlan;

typedef struct Allocator {
    MemoryPlan plan;
    bool in_hook;
    bool is_scratch; /* What is allocated now is scratch. */
    int count;       /* The hooks have made so many allocations. */
} Allocator;

/* This lies outside the monitor, since the plugin's calls of malloc() bring no context. */
extern _Thread_local Allocator allocator;

/* Counts an allocation, and says whether it is the one to fail. */
static inline bool allocation_fails(void) {
    return allocator.in_hook && ++allocator.count == allocator.plan.failing;
}

/* ---- guard.c ------------------------------------------------------------------------------- */

/* A host takes these two, with the monitor as context. Only one thread may make guarded blocks. */
void *guard_allocate(void *context, size_t bytes, size_t alignment);
void guard_deallocate(void *context, void *start, size_t bytes);

/* Returns a guarded block of no bytes, or NULL. */
void *guard_nothing(Arena *arena);

/* Returns the guarded block at or near an address, or NULL. */
GuardedBlock *guard_find(Arena *arena, const void *address);

/* Makes the guarded block that holds `address` read-only, or writable again. */
void guard_freeze(Arena *arena, const void *address, bool frozen);

/* Returns a byte in the margin of a live block that has been written, or NULL. */
const char *guard_find_damage(const Arena *arena);

/* Frees what jobs that ran in this process have left in the monitor. */
void monitor_release(Monitor *monitor);

/* ---- fence.c ------------------------------------------------------------------------------- */

/* Notes that a kernel is about to run. If the thread's plan says so, this also makes read-only
 * what the kernel may not write, and makes empty arrays inaccessible. */
void fence_raise(Monitor *monitor, const OpdockCall *call, const OpdockOpDef *op);

/* Undoes that, and ends the job with a finding if the kernel has written beside a block. */
void fence_lower(Monitor *monitor);

/* Reports the access that has killed the job. `verb` is "read", "wrote" or "touched". */
void fence_explain(Monitor *monitor, const void *address, const char *verb);

/* ---- heap.c -------------------------------------------------------------------------------- */

/* Returns the bytes that the whole process has taken from malloc() and not freed. */
int64_t heap_in_use(void);

/* Makes malloc() and its kin obey allocation_fails(), for the library that holds `code`. */
void heap_intercept(const void *code);
