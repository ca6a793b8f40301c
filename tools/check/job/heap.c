#include "memory.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

/* This exists under a sanitizer, whose allocator mallinfo2() cannot see. */
__attribute__((weak, visibility("default"))) size_t __sanitizer_get_current_allocated_bytes(void);

int64_t heap_in_use(void) {
    if (__sanitizer_get_current_allocated_bytes) {
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    }
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static void *fallible_malloc(size_t bytes) {
    return allocation_fails() ? NULL : malloc(bytes);
}

static void *fallible_calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : calloc(count, size);
}

static void *fallible_realloc(void *block, size_t bytes) {
    return allocation_fails() ? NULL : realloc(block, bytes);
}

static void *fallible_aligned_alloc(size_t alignment, size_t bytes) {
    return allocation_fails() ? NULL : aligned_alloc(alignment, bytes);
}

static int fallible_posix_memalign(void **block, size_t alignment, size_t bytes) {
    return allocation_fails() ? ENOMEM : posix_memalign(block, alignment, bytes);
}

/* The host binds every symbol at load, so each import's address stands among the library's data. */
__attribute__((no_sanitize("address"))) static void redirect_imports(uintptr_t from,
                                                                     uintptr_t end) {
    static void *const swaps[][2] = {{malloc, fallible_malloc},
                                     {calloc, fallible_calloc},
                                     {realloc, fallible_realloc},
                                     {aligned_alloc, fallible_aligned_alloc},
                                     {posix_memalign, fallible_posix_memalign}};
    const uintptr_t page = (uintptr_t)getpagesize();
    for (from += -from % sizeof(void *); from + sizeof(void *) <= end; from += sizeof(void *)) {
        for (int i = 0; i < COUNT_OF(swaps); i++) {
            if (*(void **)from == swaps[i][0] &&
                mprotect((void *)(from - from % page), page, PROT_READ | PROT_WRITE) == 0) {
                *(void **)from = swaps[i][1];
            }
        }
    }
}

static int visit_library(struct dl_phdr_info *library, size_t size, void *code) {
    const ElfW(Phdr) *segments = library->dlpi_phdr;
    bool holds_code = false;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        holds_code |=
            segments[i].p_type == PT_LOAD &&
            (uintptr_t)code - library->dlpi_addr - segments[i].p_vaddr < segments[i].p_memsz;
    }
    for (int i = 0; holds_code && i < library->dlpi_phnum; i++) {
        if (segments[i].p_type == PT_LOAD && segments[i].p_flags == (PF_R | PF_W)) {
            const uintptr_t start = library->dlpi_addr + segments[i].p_vaddr;
            redirect_imports(start, start + segments[i].p_filesz);
        }
    }
    return holds_code;
}

void heap_intercept(const void *code) {
    (void)dl_iterate_phdr(visit_library, (void *)code);
}
