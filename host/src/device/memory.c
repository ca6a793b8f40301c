#include "memory.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/object.h"
#include "base/threads.h"
#include "capture.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

/* Sizes are rounded up to one of four classes for each power of two, which wastes a fifth at most,
 * and nothing where the pages are never touched. */
enum { SMALLEST_BITS = 8, LARGEST_BITS = 47, CLASSES = (LARGEST_BITS - SMALLEST_BITS) * 4 + 1 };
enum { SLOTS = 32, CACHE_LINE = 64, GPU_ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };
#define DEFAULT_LIMIT ((int64_t)1 << 30)

/* The thread that frees idle blocks starts when a LARGE_BLOCK is released into a LARGE_POOL. */
enum { LARGE_BLOCK = 128 << 10, LARGE_POOL = 16 << 20, DEFAULT_IDLE_MS = 1000 };

/* The low bit of a slot says that the last sweep saw this block there. */
#define IDLE ((uintptr_t)1)

struct Memory {
    References references;
    Memory *cpu;                    /* itself on the CPU */
    const OpdockInvocation *lender; /* set only while that call runs on a GPU */
    bool loan_is_misaligned;        /* that call has failed for this reason */
    Queue queue;                    /* set only on a GPU, where the fields below are unused */
    Gpus gpus;
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*deallocate)(void *context, void *block, size_t bytes);
    void *context;
    _Atomic int64_t limit;
    _Atomic int64_t kept;
    Ticker sweeper;
    int64_t idle_ms; /* as the embedder gave it */
    atomic_bool is_single_threaded;
    _Atomic uintptr_t slots[][SLOTS]; /* for each class */
};

static int class_of(size_t bytes) {
    if (bytes <= 1U << SMALLEST_BITS) {
        return 0;
    }
    const int bits = 63 - __builtin_clzll(bytes - 1);
    return (bits - SMALLEST_BITS) * 4 + (int)((bytes - 1) >> (bits - 2) & 3) + 1;
}

static int64_t class_bytes(int size_class) {
    return (int64_t)(4 + size_class % 4) << (size_class / 4 + SMALLEST_BITS - 2);
}

static void *take_kept(Memory *memory, int size_class) {
    for (int i = 0; i < SLOTS; i++) {
        _Atomic uintptr_t *slot = &memory->slots[size_class][i];
        const uintptr_t kept =
            atomic_load_explicit(slot, memory_order_relaxed) ? atomic_exchange(slot, 0) : 0;
        if (kept) {
            memory->kept -= class_bytes(size_class);
            return (void *)(kept & ~IDLE);
        }
    }
    return NULL;
}

/* Frees what is kept, largest first, until no more than `bytes` are left. */
static void shrink(Memory *memory, int64_t bytes) {
    for (int size_class = CLASSES - 1; size_class >= 0 && memory->kept > bytes;) {
        void *data = take_kept(memory, size_class);
        size_class -= !data;
        free(data);
    }
}

/* free() alone may leave the pages resident, in the C library's heap. */
static void give_to_system(void *data, int size_class) {
    const uintptr_t page = (uintptr_t)getpagesize();
    const uintptr_t start = ((uintptr_t)data + page - 1) / page * page;
    const uintptr_t end = ((uintptr_t)data + class_bytes(size_class)) / page * page;
    if (start < end) {
        (void)madvise((void *)start, end - start, MADV_DONTNEED);
    }
    free(data);
}

/* Frees the blocks that nobody has taken since the last sweep, and marks the others. */
static void sweep(void *arg) {
    Memory *memory = arg;
    for (int size_class = 0; size_class < CLASSES && memory->kept > 0; size_class++) {
        for (int i = 0; i < SLOTS; i++) {
            _Atomic uintptr_t *slot = &memory->slots[size_class][i];
            uintptr_t kept = *slot;
            if (kept &&
                atomic_compare_exchange_strong(slot, &kept, kept & IDLE ? 0 : kept | IDLE) &&
                kept & IDLE) {
                memory->kept -= class_bytes(size_class);
                give_to_system((void *)(kept & ~IDLE), size_class);
            }
        }
    }
}

static void empty_pool(Memory *memory) {
    sweep(memory);
    sweep(memory); /* The first has marked every block. */
}

static bool may_sweep(const Memory *memory) {
    return memory->idle_ms ? memory->idle_ms > 0 : !memory->is_single_threaded;
}

int64_t memory_idle_ms(const Memory *memory) {
    return may_sweep(memory) ? memory->sweeper.interval_ms : 0;
}

static void *take_fresh(size_t bytes) {
    void *data = NULL;
    if (posix_memalign(&data, bytes < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE, bytes) != 0) {
        return NULL;
    }
    if (bytes >= HUGE_PAGE) {
        (void)madvise(data, bytes, MADV_HUGEPAGE);
    }
    return data;
}

/* Lets AddressSanitizer see the end of a block that is smaller than its class. */
static void *poison_tail(void *data, size_t bytes) {
    if (data) {
        ASAN_POISON_MEMORY_REGION(data, class_bytes(class_of(bytes)));
        ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    }
    return data;
}

static void *pool_take(Memory *memory, size_t bytes) {
    const int size_class = class_of(bytes);
    void *data = take_kept(memory, size_class) ?: take_fresh(class_bytes(size_class));
    if (!data && memory->kept > 0) {
        shrink(memory, 0);
        data = take_fresh(class_bytes(size_class));
    }
    return poison_tail(data, bytes);
}

static void pool_give(Memory *memory, void *data, size_t bytes) {
    const int size_class = class_of(bytes);
    const int64_t size = class_bytes(size_class);
    const int64_t room = memory->limit - size;
    if (room >= 0) {
        if (memory->kept > room) {
            shrink(memory, room); /* the newest block is the likeliest to be wanted again */
        }
        ASAN_POISON_MEMORY_REGION(data, size);
        for (int i = 0; i < SLOTS; i++) {
            _Atomic uintptr_t *slot = &memory->slots[size_class][i];
            uintptr_t empty = 0;
            if (!atomic_load_explicit(slot, memory_order_relaxed) &&
                atomic_compare_exchange_strong(slot, &empty, (uintptr_t)data)) {
                memory->kept += size;
                if (size >= LARGE_BLOCK && memory->kept >= LARGE_POOL && may_sweep(memory)) {
                    ticker_start(&memory->sweeper);
                }
                return;
            }
        }
    }
    free(data);
}

Memory *memory_create(const OpdockHostOptions *options) {
    Memory *memory = calloc(1, sizeof *memory + CLASSES * sizeof *memory->slots);
    if (memory) {
        memory->references = 1;
        memory->allocate = options->allocate;
        memory->deallocate = options->deallocate;
        memory->context = options->context;
        memory->limit = options->pool_bytes < 0 ? 0 : options->pool_bytes ?: DEFAULT_LIMIT;
        memory->cpu = memory;
        memory->idle_ms = options->pool_idle_ms;
        memory->sweeper = (Ticker){
            .tick = sweep, .arg = memory, .interval_ms = memory->idle_ms ?: DEFAULT_IDLE_MS};
        memory->gpus = (Gpus){.pool_bytes = memory->limit,
                              .allocate = options->allocate_gpu,
                              .deallocate = options->deallocate_gpu,
                              .reclaim = options->reclaim_gpu,
                              .context = options->context};
    }
    return memory;
}

void memory_release(Memory *memory) {
    if (!references_drop(&memory->references)) {
        return;
    }
    if (memory->queue.gpu) {
        queue_free_parked(&memory->queue);
        queue_close(&memory->queue);
        memory_free_object(memory->cpu, memory, sizeof *memory);
    } else {
        ticker_stop(&memory->sweeper);
        (void)gpus_settle(&memory->gpus, true);
        gpus_close(&memory->gpus);
        empty_pool(memory);
        free(memory);
    }
}

void memory_close(Memory *memory) {
    if (memory) {
        memory->limit = 0;
        empty_pool(memory);
        memory_release(memory);
    }
}

void memory_note_threads(Memory *memory, int32_t count) {
    memory->is_single_threaded = count == 1;
}

Gpus *memory_gpus(Memory *memory) {
    return &memory->cpu->gpus;
}

void memory_empty_cache(Memory *memory) {
    gpus_release_holds(&memory->gpus);
    (void)gpus_settle(&memory->gpus, false);
    empty_pool(memory);
    gpus_empty_pools(&memory->gpus);
}

OpdockStatus memory_open(Memory *memory, OpdockDeviceType device_type, int32_t device_id,
                         void *stream, Memory **opened, OpdockError *error) {
    Memory *cpu = memory->cpu;
    if (device_type == OPDOCK_CPU) {
        references_add(&cpu->references);
        *opened = cpu;
        return OPDOCK_OK;
    }
    Queue queue;
    OPDOCK_TRY(queue_open(&cpu->gpus, device_id, stream, &queue, error));
    Memory *made = TRY_MEMORY(memory_new_object(cpu, sizeof *made), error);
    *made = (Memory){.references = 1, .cpu = cpu, .queue = queue};
    *opened = made;
    return OPDOCK_OK;
}

Memory *memory_of_cpu(Memory *memory) {
    return memory->cpu;
}

Queue *memory_queue(Memory *memory) {
    return memory->queue.gpu ? &memory->queue : NULL;
}

void memory_set_lender(Memory *memory, const OpdockInvocation *lender) {
    memory->lender = lender;
    memory->loan_is_misaligned = false;
}

bool memory_has_lender(const Memory *memory) {
    return memory->lender;
}

OpdockStatus memory_explain(Memory *memory, OpdockStatus status, OpdockError *error) {
    if (status == OPDOCK_NO_MEMORY && memory->loan_is_misaligned) {
        return FAIL(error, OPDOCK_INVALID,
                    "borrow_gpu returned an address that is not aligned to %d bytes",
                    GPU_ALIGNMENT);
    }
    return memory->queue.gpu ? queue_explain(&memory->queue, status, error) : status;
}

static void release_held(void *memory) {
    memory_release(memory);
}

/* The blocks that it has now then stay until the graph has ended and nothing else refers to it. */
static void lend_to_graph(Memory *memory, Capture capture) {
    Queue *queue = &memory->queue;
    queue->generation++;
    if (!capture.graph || atomic_exchange(&queue->last_holder, capture.id) != capture.id) {
        references_add(&memory->references);
        capture_hold(queue, capture, release_held, memory);
    }
}

void memory_record_use(Memory *owner, const Memory *user) {
    if (owner->queue.stream == user->queue.stream && !user->queue.is_captured) {
        return;
    }
    const Capture capture = queue_capture(&user->queue);
    if (capture.is_under_way) {
        lend_to_graph(owner, capture);
    } else {
        queue_mark_work(&owner->queue, &user->queue);
    }
}

bool memory_is_captured(const Memory *memory) {
    return memory->queue.gpu && queue_capture(&memory->queue).is_under_way;
}

static Block allocate_on_gpu(Memory *memory, size_t bytes) {
    Queue *queue = &memory->queue;
    Block block = {
        .data = empty_address(OPDOCK_CUDA), .bytes = bytes, .generation = queue->generation};
    const Capture capture = bytes ? queue_capture(queue) : (Capture){0};
    if (capture.is_under_way) {
        block.data = queue_allocate_aside(queue, bytes);
        lend_to_graph(memory, capture);
    } else if (bytes) {
        block.data = queue_allocate(queue, bytes);
        if (!block.data && gpus_settle(memory_gpus(memory), false)) {
            gpus_empty_pools(memory_gpus(memory));
            block.data = queue_allocate(queue, bytes);
        }
    }
    return block;
}

/* A garbage collector may release any tensor in the middle of a capture. */
static void free_on_gpu(Memory *memory, const Block *block) {
    Queue *queue = &memory->queue;
    const Capture capture = queue_capture(queue);
    if (capture.is_under_way) {
        lend_to_graph(memory, capture);
    }
    if (block->generation == queue->generation) {
        queue_free(queue, block->data, block->bytes);
    } else {
        queue_park(queue, capture, block->data, block->bytes);
    }
}

void *memory_new_object(Memory *memory, size_t bytes) {
    void *object = pool_take(memory->cpu, bytes);
    if (object) {
        references_add(&memory->references);
    }
    return object;
}

void memory_free_object(Memory *memory, void *object, size_t bytes) {
    pool_give(memory->cpu, object, bytes);
    memory_release(memory);
}

void *empty_address(OpdockDeviceType where) {
    static const _Alignas(256) char nothing[1];
    return where == OPDOCK_CPU ? (void *)nothing : (void *)256;
}

/* `resized` has no data if its allocation failed. */
static bool move_on_gpu(Memory *memory, Block *block, Block resized) {
    if (!resized.data) {
        return false;
    }
    const bool copied = queue_copy(&memory->queue, resized.data, block->data,
                                   resized.bytes < block->bytes ? resized.bytes : block->bytes);
    block_free(memory, copied ? block : &resized);
    *block = copied ? resized : *block;
    return copied;
}

static bool count_bytes(int64_t count, int64_t item_size, size_t *bytes) {
    return !__builtin_mul_overflow(count, item_size, bytes) && *bytes <= (size_t)1 << LARGEST_BITS;
}

bool block_resize(Memory *memory, Block *block, int64_t count, int64_t item_size,
                  size_t alignment) {
    size_t bytes = 0;
    if (!count_bytes(count, item_size, &bytes)) {
        return false;
    }
    if (bytes && bytes == block->bytes) {
        return true;
    }
    if (memory->queue.gpu) {
        return move_on_gpu(memory, block, allocate_on_gpu(memory, bytes));
    }
    if (!memory->allocate && bytes && block->bytes && class_of(bytes) == class_of(block->bytes)) {
        *block = (Block){.data = poison_tail(block->data, bytes), .bytes = bytes};
        return true;
    }
    void *data = !bytes             ? empty_address(OPDOCK_CPU)
                 : memory->allocate ? memory->allocate(memory->context, bytes, alignment)
                                    : pool_take(memory, bytes);
    if (!data) {
        return false;
    }
    if (block->bytes) {
        memcpy(data, block->data, bytes < block->bytes ? bytes : block->bytes);
        block_free(memory, block);
    }
    *block = (Block){.data = data, .bytes = bytes};
    return true;
}

bool block_borrow(Memory *memory, Block *block, const MXTensor *outline, int64_t count) {
    const int64_t width = OPDOCK_DTYPE_BYTES(outline->dtype);
    size_t bytes = 0;
    if (!count_bytes(count, width, &bytes) || !bytes || bytes == block->bytes) {
        return block_resize(memory, block, count, width, width); /* This allocates nothing. */
    }
    const OpdockInvocation *lender = memory->lender;
    const OpdockArray wanted = {.struct_size = sizeof wanted,
                                .ndim = outline->ndim,
                                .shape = outline->shape,
                                .dtype = outline->dtype,
                                .device_type = OPDOCK_CUDA,
                                .device_id = queue_device(&memory->queue),
                                .stream = lender->stream};
    /* An allocator that calls cudaSetDevice() replaces this context, and not the kernel's. */
    if (!queue_enter(&memory->queue)) {
        return false;
    }
    void *data = lender->borrow_gpu(lender->context, &wanted);
    queue_leave(&memory->queue);
    if ((uintptr_t)data % GPU_ALIGNMENT) {
        memory->loan_is_misaligned = true;
        return false;
    }
    return move_on_gpu(memory, block, (Block){data, bytes, .is_borrowed = true});
}

void block_free(Memory *memory, Block *block) {
    if (block->bytes && memory->queue.gpu) {
        if (!block->is_borrowed) {
            free_on_gpu(memory, block);
        }
    } else if (block->bytes && memory->deallocate) {
        memory->deallocate(memory->context, block->data, block->bytes);
    } else if (block->bytes) {
        pool_give(memory, block->data, block->bytes);
    }
    *block = (Block){0};
}

bool block_zero(Memory *memory, const Block *block) {
    if (memory->queue.gpu) {
        return queue_zero(&memory->queue, block->data, block->bytes);
    }
    memset(block->data, 0, block->bytes);
    return true;
}
