#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

/* Each block lies in the middle of a slot of addresses that are otherwise inaccessible. Slots are
 * taken in turn, so a released one stays inaccessible for a long time. A block that fits no slot
 * comes from malloc(). */
#define NUM_SLOTS ((size_t)COUNT_OF((Arena){0}.blocks))
#define SLOT_BYTES ((size_t)8 << 20)
#define SLOT_LEAD ((size_t)1 << 20)

_Thread_local Allocator allocator;

GuardedBlock *guard_find(Arena *arena, const void *address) {
    const uintptr_t slot = ((uintptr_t)address - (uintptr_t)arena->start) / SLOT_BYTES;
    return arena->start && slot < NUM_SLOTS && arena->blocks[slot].start ? &arena->blocks[slot]
                                                                         : NULL;
}

void monitor_release(Monitor *monitor) {
    if (monitor->arena.start) {
        (void)munmap(monitor->arena.start, NUM_SLOTS * SLOT_BYTES);
    }
    free(monitor->gpu);
}

static char *first_page(const Arena *arena, const GuardedBlock *block) {
    return arena->start + (size_t)(block - arena->blocks) * SLOT_BYTES + SLOT_LEAD;
}

static size_t whole_pages(size_t bytes) {
    const size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

static bool protect(const Arena *arena, const GuardedBlock *block, int protection) {
    return mprotect(first_page(arena, block), whole_pages(block->bytes), protection) == 0;
}

static GuardedBlock *take_slot(Arena *arena) {
    if (!arena->start) {
        void *reserved = mmap(NULL, NUM_SLOTS * SLOT_BYTES, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        arena->start = reserved == MAP_FAILED ? NULL : reserved;
    }
    for (size_t tried = 0; arena->start && tried < NUM_SLOTS; tried++) {
        GuardedBlock *block = &arena->blocks[arena->turn++ % NUM_SLOTS];
        if (!block->is_live) {
            return block;
        }
    }
    return NULL;
}

static void *allocate_guarded(Arena *arena, size_t bytes, size_t alignment, uint8_t fill) {
    GuardedBlock *block = bytes <= SLOT_BYTES - 2 * SLOT_LEAD ? take_slot(arena) : NULL;
    if (!block) {
        return NULL;
    }
    const size_t spare = whole_pages(bytes) - bytes;
    const size_t before = allocator.plan.side == GUARD_END ? spare / alignment * alignment : 0;
    /* A margin follows the poison, so that a read of it changes the result. */
    *block = (GuardedBlock){.start = first_page(arena, block) + before,
                            .bytes = bytes,
                            .margin_fill = fill ^ 0xC5U,
                            .is_scratch = allocator.is_scratch};
    block->is_live = protect(arena, block, PROT_READ | PROT_WRITE);
    if (block->is_live) {
        memset(first_page(arena, block), block->margin_fill, before);
        memset(block->start + bytes, block->margin_fill, spare - before);
    }
    return block->is_live ? block->start : NULL;
}

void *guard_nothing(Arena *arena) {
    return allocate_guarded(arena, 0, 1, 0);
}

void *guard_allocate(void *context, size_t bytes, size_t alignment) {
    const MemoryPlan *plan = &allocator.plan;
    const uint8_t fill = allocator.is_scratch ? plan->scratch_fill : plan->output_fill;
    if (allocation_fails()) {
        return NULL;
    }
    void *start = plan->side == GUARD_NONE
                      ? NULL
                      : allocate_guarded(&((Monitor *)context)->arena, bytes, alignment, fill);
    if (!start && alignment <= _Alignof(max_align_t)) {
        start = malloc(bytes);
    } else if (!start && posix_memalign(&start, alignment, bytes) != 0) {
        return NULL;
    }
    return start ? memset(start, fill, bytes) : NULL;
}

void guard_deallocate(void *context, void *start, size_t bytes) {
    Arena *arena = &((Monitor *)context)->arena;
    GuardedBlock *block = guard_find(arena, start);
    if (block) {
        (void)protect(arena, block, PROT_NONE);
        block->is_live = false;
    } else {
        free(start);
    }
}

void guard_freeze(Arena *arena, const void *address, bool frozen) {
    const GuardedBlock *block = guard_find(arena, address);
    if (block && block->is_live) {
        (void)protect(arena, block, frozen ? PROT_READ : PROT_READ | PROT_WRITE);
    }
}

static const char *find_other_byte(const char *from, const char *end, uint8_t fill) {
    if (from == end || ((uint8_t)*from == fill && !memcmp(from, from + 1, end - from - 1))) {
        return NULL;
    }
    while ((uint8_t)*from == fill) {
        from++;
    }
    return from;
}

const char *guard_find_damage(const Arena *arena) {
    const char *damage = NULL;
    for (const GuardedBlock *block = arena->blocks; !damage && block < arena->blocks + NUM_SLOTS;
         block++) {
        if (block->is_live) {
            const char *pages = first_page(arena, block);
            damage = find_other_byte(block->start + block->bytes, pages + whole_pages(block->bytes),
                                     block->margin_fill);
            damage = damage ? damage : find_other_byte(pages, block->start, block->margin_fill);
        }
    }
    return damage;
}
