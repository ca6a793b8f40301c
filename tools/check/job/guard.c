#include "guard.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each block lies in the middle of a slot of addresses that are otherwise inaccessible. Slots are
 * taken in turn, so a released one stays inaccessible for a long time. What does not fit is plain.
 */
#define NUM_SLOTS 256
#define SLOT_BYTES ((size_t)8 << 20)
#define SLOT_LEAD ((size_t)1 << 20)

_Thread_local Allocator allocator;

static char *arena;
static GuardedBlock blocks[NUM_SLOTS];

bool allocation_fails(void) {
    return allocator.in_hook && ++allocator.count == allocator.plan.failing;
}

static GuardedBlock *block_near(const void *address) {
    const uintptr_t slot = ((uintptr_t)address - (uintptr_t)arena) / SLOT_BYTES;
    return arena && slot < NUM_SLOTS && blocks[slot].start ? &blocks[slot] : NULL;
}

const GuardedBlock *guard_find(const void *address) {
    return block_near(address);
}

static char *first_page(const GuardedBlock *block) {
    return arena + (size_t)(block - blocks) * SLOT_BYTES + SLOT_LEAD;
}

static size_t whole_pages(size_t bytes) {
    const size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

static bool protect(const GuardedBlock *block, int protection) {
    return mprotect(first_page(block), whole_pages(block->bytes), protection) == 0;
}

static GuardedBlock *take_slot(void) {
    static size_t turn;
    if (!arena) {
        void *reserved = mmap(NULL, NUM_SLOTS * SLOT_BYTES, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        arena = reserved == MAP_FAILED ? NULL : reserved;
    }
    for (int tried = 0; arena && tried < NUM_SLOTS; tried++) {
        GuardedBlock *block = &blocks[turn++ % NUM_SLOTS];
        if (!block->is_live) {
            return block;
        }
    }
    return NULL;
}

static void *allocate_guarded(size_t bytes, size_t alignment, uint8_t fill) {
    GuardedBlock *block = bytes <= SLOT_BYTES - 2 * SLOT_LEAD ? take_slot() : NULL;
    if (!block) {
        return NULL;
    }
    const size_t spare = whole_pages(bytes) - bytes;
    const size_t before = allocator.plan.side == GUARD_END ? spare / alignment * alignment : 0;
    /* A margin follows the poison, so that a read of it changes the result. */
    *block = (GuardedBlock){.start = first_page(block) + before,
                            .bytes = bytes,
                            .margin_fill = fill ^ 0xC5U,
                            .is_scratch = allocator.is_scratch};
    block->is_live = protect(block, PROT_READ | PROT_WRITE);
    if (block->is_live) {
        memset(first_page(block), block->margin_fill, before);
        memset(block->start + bytes, block->margin_fill, spare - before);
    }
    return block->is_live ? block->start : NULL;
}

void *guard_nothing(void) {
    return allocate_guarded(0, 1, 0);
}

void *guard_allocate(void *context, size_t bytes, size_t alignment) {
    const MemoryPlan *plan = &allocator.plan;
    const uint8_t fill = allocator.is_scratch ? plan->scratch_fill : plan->output_fill;
    if (allocation_fails()) {
        return NULL;
    }
    void *start = plan->side == GUARD_NONE ? NULL : allocate_guarded(bytes, alignment, fill);
    if (!start && alignment <= _Alignof(max_align_t)) {
        start = malloc(bytes);
    } else if (!start && posix_memalign(&start, alignment, bytes) != 0) {
        return NULL;
    }
    return start ? memset(start, fill, bytes) : NULL;
}

void guard_deallocate(void *context, void *start, size_t bytes) {
    GuardedBlock *block = block_near(start);
    if (block) {
        (void)protect(block, PROT_NONE);
        block->is_live = false;
    } else {
        free(start);
    }
}

void guard_freeze(const void *address, bool frozen) {
    const GuardedBlock *block = block_near(address);
    if (block && block->is_live) {
        (void)protect(block, frozen ? PROT_READ : PROT_READ | PROT_WRITE);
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

const char *guard_find_damage(void) {
    const char *damage = NULL;
    for (const GuardedBlock *block = blocks; !damage && block < blocks + NUM_SLOTS; block++) {
        if (block->is_live) {
            const char *pages = first_page(block);
            damage = find_other_byte(block->start + block->bytes, pages + whole_pages(block->bytes),
                                     block->margin_fill);
            damage = damage ? damage : find_other_byte(pages, block->start, block->margin_fill);
        }
    }
    return damage;
}
