/* Runs a grid on one CPU thread: a block at a time, with a fiber for each of its threads.
 *
 * A thread runs on until it must wait at a barrier or a shuffle, so code that lacks one reads what
 * its neighbours have not written yet. Blocks run last to first, and each one's threads go up or
 * down by chance, so that no one order can hide such a race. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "internal.h"

enum { MAX_THREADS = 1024, STACK_BYTES = 256 << 10 };
#define JUNK 0xBADBADBADBADBADBU

typedef enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE } State;
typedef void
    *Place[5]; /* for __builtin_setjmp(), which unlike swapcontext() makes no system call */

typedef struct Fiber {
    SimulatedThread thread;
    Place place;
    bool has_stack;
    State state;
    unsigned mask; /* these three describe its exchange */
    uint64_t value;
    uint64_t *values;
} Fiber;

static Fiber fibers[MAX_THREADS];
static Fiber *running;
static Place scheduler;
static const SimulatedKernel *kernel;
static void **arguments;
static unsigned num_threads;

/* AddressSanitizer would take these jumps for the end of the frames that they leave. */
#define UNSEEN __attribute__((noinline, no_sanitize("address", "undefined")))

UNSEEN static void jump(Place to) {
    __builtin_longjmp(to, 1);
}

UNSEEN static void switch_fibers(Place from, Place to) {
    if (__builtin_setjmp(from) == 0) {
        jump(to);
    }
}

static void yield(State state) {
    running->state = state;
    switch_fibers(running->place, scheduler);
}

static void serve(void) {
    for (;;) {
        kernel->run(kernel->function, arguments, &running->thread);
        yield(DONE);
    }
}

UNSEEN static void start_fiber(void) {
    static ucontext_t context;
    void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED || getcontext(&context) != 0) {
        abort();
    }
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    if (__builtin_setjmp(scheduler) == 0) {
        (void)setcontext(&context);
    }
}

static void resume(Fiber *fiber) {
    running = fiber;
    if (fiber->has_stack) {
        switch_fibers(scheduler, fiber->place);
    } else {
        fiber->has_stack = true;
        start_fiber();
    }
}

static void barrier(void) {
    yield(AT_BARRIER);
}

static void exchange(unsigned mask, uint64_t value, uint64_t values[SIMULATED_WARP]) {
    running->mask = mask;
    running->value = value;
    running->values = values;
    yield(AT_EXCHANGE);
}

/* Completes a fiber's exchange if every lane that it names has arrived or is gone. */
static bool complete_exchange(unsigned number) {
    const unsigned first = number / SIMULATED_WARP * SIMULATED_WARP;
    const unsigned mask = fibers[number].mask;
    uint64_t values[SIMULATED_WARP];
    unsigned arrived = 0;
    for (unsigned lane = 0; lane < SIMULATED_WARP; lane++) {
        const Fiber *other = &fibers[first + lane];
        values[lane] = JUNK;
        if ((mask >> lane & 1) && first + lane < num_threads && other->state != DONE) {
            if (other->state != AT_EXCHANGE || other->mask != mask) {
                return false;
            }
            values[lane] = other->value;
            arrived |= 1U << lane;
        }
    }
    for (unsigned lane = 0; lane < SIMULATED_WARP; lane++) {
        if (arrived >> lane & 1) {
            memcpy(fibers[first + lane].values, values, sizeof values);
            fibers[first + lane].state = READY;
        }
    }
    return fibers[number].state == READY;
}

/* Runs one warp as far as it gets without the others. */
static void run_warp(unsigned first, bool downwards) {
    const unsigned size =
        num_threads - first < SIMULATED_WARP ? num_threads - first : SIMULATED_WARP;
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned i = 0; i < size; i++) {
            Fiber *fiber = &fibers[first + (downwards ? size - 1 - i : i)];
            if (fiber->state == READY) {
                resume(fiber);
            }
        }
        for (unsigned i = first; i < first + size; i++) {
            moved |= fibers[i].state == AT_EXCHANGE && complete_exchange(i);
        }
    }
}

static bool run_block(bool downwards) {
    const unsigned num_warps = (num_threads + SIMULATED_WARP - 1) / SIMULATED_WARP;
    for (bool at_barrier = true; at_barrier;) {
        for (unsigned i = 0; i < num_warps; i++) {
            run_warp((downwards ? num_warps - 1 - i : i) * SIMULATED_WARP, downwards);
        }
        at_barrier = false;
        for (unsigned i = 0; i < num_threads; i++) {
            if (fibers[i].state == AT_EXCHANGE) {
                return false;
            }
            if (fibers[i].state == AT_BARRIER) {
                fibers[i].state = READY;
                at_barrier = true;
            }
        }
    }
    return true;
}

static SimulatedIndex index_in(SimulatedIndex size, uint64_t number) {
    return (SimulatedIndex){(unsigned)(number % size.x), (unsigned)(number / size.x % size.y),
                            (unsigned)(number / size.x / size.y)};
}

bool run_grid(const SimulatedKernel *launched, void **launched_with, SimulatedIndex grid,
              SimulatedIndex block) {
    static uint64_t dice;
    kernel = launched;
    arguments = launched_with;
    num_threads = block.x * block.y * block.z;
    for (unsigned i = 0; i < num_threads; i++) {
        fibers[i].thread = (SimulatedThread){.thread = index_in(block, i),
                                             .block_size = block,
                                             .grid_size = grid,
                                             .lane = i % SIMULATED_WARP,
                                             .barrier = barrier,
                                             .exchange = exchange};
    }
    for (uint64_t number = (uint64_t)grid.x * grid.y * grid.z; number-- > 0;) {
        const SimulatedIndex index = index_in(grid, number);
        for (unsigned i = 0; i < num_threads; i++) {
            fibers[i].thread.block = index;
            fibers[i].state = READY;
        }
        dice = dice * 6364136223846793005U + 1;
        if (!run_block(dice >> 63)) {
            /* The stuck fibers are in the middle of this kernel, and cannot serve another. */
            memset(fibers, 0, sizeof fibers);
            return false;
        }
    }
    return true;
}
