/* The plugin's own calls of malloc() and its kin come here, so that its blocks have guards and
 * poison as the host's do, and so that each call can be made to fail. */
#include "memory.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "jobs.h"

/* A guard costs system calls, so only the first blocks of a run get one. */
#define MAX_GUARDS_PER_RUN 64
#define MAX_FILLED_BYTES ((size_t)32 << 20)
#define BEYOND_ANY_MACHINE ((size_t)1 << 46)
#define LEAST_ALIGNMENT _Alignof(max_align_t)

/* This exists under a sanitizer, whose allocator mallinfo2() cannot see. */
__attribute__((weak, visibility("default"))) size_t __sanitizer_get_current_allocated_bytes(void);

static Monitor *watcher;
static bool plugin_survives_failure;

int64_t heap_in_use(void) {
    if (__sanitizer_get_current_allocated_bytes) {
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    }
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
#else
    const struct mallinfo heap = mallinfo(); /* This counts modulo 4 GiB. */
    return (uint32_t)heap.uordblks + (uint32_t)heap.hblkhd;
#endif
}

/* ---- Blocks -------------------------------------------------------------------------------- */

/* A sanitizer guards the heap better by itself. */
static bool gives_guards(void) {
    return allocator.in_hook && allocator.plan.side != GUARD_NONE &&
           allocator.heap_guards < MAX_GUARDS_PER_RUN && !__sanitizer_get_current_allocated_bytes;
}

/* A request that some machine could grant must not fail, since a plugin may have to abort then. */
static void note_request(size_t bytes) {
    const size_t most = allocator.plan.most_bytes;
    if (allocator.in_hook) {
        watcher->watch.used_scratch = watcher->watch.used_heap = true;
        if (most && bytes > most && bytes < BEYOND_ANY_MACHINE) {
            job_abandon(watcher->journal);
        }
    }
}

static void *allocate(size_t alignment, size_t bytes) {
    void *block = NULL;
    note_request(bytes);
    alignment = alignment < LEAST_ALIGNMENT ? LEAST_ALIGNMENT : alignment;
    if (gives_guards() && alignment <= (size_t)getpagesize()) {
        allocator.heap_guards++;
        block = guard_heap_block(bytes, alignment);
    }
    if (!block) {
        block = alignment == LEAST_ALIGNMENT ? malloc(bytes) : memalign(alignment, bytes);
    }
    if (block && allocator.in_hook && bytes <= MAX_FILLED_BYTES) {
        memset(block, allocator.plan.scratch_fill, bytes);
    }
    return block;
}

static void *guarded_malloc(size_t bytes) {
    return allocate(LEAST_ALIGNMENT, bytes);
}

/* Returns the guarded block that the plugin gives back, or NULL for any other memory. */
static const GuardedBlock *take_back(const void *start) {
    const GuardedBlock *block = guard_find(start);
    if (!block) {
        return NULL;
    }
    const char *mistake = !block->is_heap         ? "freed memory that belongs to the host"
                          : start != block->start ? "freed a pointer that is not a block's start"
                          : !block->is_live       ? "freed a heap block twice"
                                                  : NULL;
    if (mistake) {
        report_death(watcher->journal, CHECK_HEAP, "%s", mistake);
        job_end(watcher->journal);
    }
    fence_inspect(watcher, block);
    return block;
}

void heap_free(void *start) {
    (void)take_back(start);
    guard_deallocate(NULL, start, 0);
}

static size_t guarded_usable_size(void *start) {
    const GuardedBlock *block = guard_find(start);
    return block ? block->bytes : malloc_usable_size(start);
}

static void *guarded_realloc(void *start, size_t bytes) {
    if (start && !take_back(start) && !gives_guards()) {
        note_request(bytes);
        return realloc(start, bytes);
    }
    void *moved = start && bytes == 0 ? NULL : guarded_malloc(bytes);
    if (start && moved) {
        const size_t kept = guarded_usable_size(start);
        memcpy(moved, start, kept < bytes ? kept : bytes);
    }
    if (moved || bytes == 0) {
        heap_free(start);
    }
    return moved;
}

/* ---- Failures ------------------------------------------------------------------------------ */

static bool fails(void) {
    return plugin_survives_failure && allocation_fails();
}

static void *fallible_malloc(size_t bytes) {
    return fails() ? NULL : guarded_malloc(bytes);
}

static void *fallible_calloc(size_t count, size_t size) {
    size_t bytes = 0;
    if (fails() || __builtin_mul_overflow(count, size, &bytes)) {
        return NULL;
    }
    note_request(bytes);
    if (!gives_guards() || bytes > MAX_FILLED_BYTES) {
        return calloc(count, size);
    }
    void *block = guarded_malloc(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static void *fallible_realloc(void *block, size_t bytes) {
    return fails() ? NULL : guarded_realloc(block, bytes);
}

static void *fallible_reallocarray(void *block, size_t count, size_t size) {
    size_t bytes = 0;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : fallible_realloc(block, bytes);
}

static void *fallible_aligned_alloc(size_t alignment, size_t bytes) {
    return fails() ? NULL : allocate(alignment, bytes);
}

static int fallible_posix_memalign(void **block, size_t alignment, size_t bytes) {
    void *made = fallible_aligned_alloc(alignment, bytes);
    if (made) {
        *block = made;
    }
    return made ? 0 : ENOMEM;
}

/* ---- Imports ------------------------------------------------------------------------------- */

/* Any library may be handed a block to free. The C++ library also allocates for the plugin, in
 * operator new, but never in vain: a standard container has no way to report that but to throw. */
static const struct {
    const char *name;
    void *original;
    void *for_plugin;
    void *for_cxx;
    void *for_others;
} imports[] = {
    {"malloc", malloc, fallible_malloc, guarded_malloc, NULL},
    {"calloc", calloc, fallible_calloc, NULL, NULL},
    {"aligned_alloc", aligned_alloc, fallible_aligned_alloc, allocate, NULL},
    {"memalign", memalign, fallible_aligned_alloc, NULL, NULL},
    {"posix_memalign", posix_memalign, fallible_posix_memalign, NULL, NULL},
    {"reallocarray", reallocarray, fallible_reallocarray, NULL, NULL},
    {"realloc", realloc, fallible_realloc, guarded_realloc, guarded_realloc},
    {"free", free, heap_free, heap_free, heap_free},
    {"malloc_usable_size", malloc_usable_size, guarded_usable_size, NULL, NULL},
};

static void redirect(uintptr_t place, void *function) {
    const uintptr_t page = (uintptr_t)getpagesize();
    if (function && mprotect((void *)(place - place % page), page, PROT_READ | PROT_WRITE) == 0) {
        *(void **)place = function;
    }
}

/* The host binds every symbol at load, so each import's address stands among the plugin's data, as
 * do the copies that it has made. Returns whether there is any. */
__attribute__((no_sanitize("address"))) static bool redirect_data(uintptr_t from, uintptr_t end) {
    bool has_any = false;
    for (from += -from % sizeof(void *); from + sizeof(void *) <= end; from += sizeof(void *)) {
        for (int i = 0; i < COUNT_OF(imports); i++) {
            if (*(void **)from == imports[i].original) {
                redirect(from, imports[i].for_plugin);
                has_any = true;
            }
        }
    }
    return has_any;
}

/* This holds the entries of a library's dynamic section, which glibc has made absolute. */
typedef struct Dynamic {
    uintptr_t values[DT_NUM];
    size_t num_relative; /* So many relocations come first and have no symbol. */
    bool needs_cxx;
} Dynamic;

static bool is_cxx_library(const char *name) {
    return strstr(name, "libstdc++") || strstr(name, "libc++");
}

static Dynamic read_dynamic(const struct dl_phdr_info *library) {
    Dynamic dynamic = {0};
    const ElfW(Dyn) *entries = NULL;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type == PT_DYNAMIC) {
            entries = (const void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        }
    }
    for (const ElfW(Dyn) *entry = entries; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag < DT_NUM) {
            dynamic.values[entry->d_tag] = entry->d_un.d_ptr;
        } else if (entry->d_tag == DT_RELACOUNT) {
            dynamic.num_relative = entry->d_un.d_val;
        }
    }
    for (const ElfW(Dyn) *entry = entries; entry && entry->d_tag != DT_NULL; entry++) {
        dynamic.needs_cxx |=
            entry->d_tag == DT_NEEDED &&
            is_cxx_library((const char *)(dynamic.values[DT_STRTAB] + entry->d_un.d_val));
    }
    return dynamic;
}

/* Other libraries may bind lazily, so their imports are known only by name. */
static void redirect_named(const struct dl_phdr_info *library, bool is_cxx) {
    const Dynamic dynamic = read_dynamic(library);
    const uintptr_t *values = dynamic.values;
    const ElfW(Sym) *symbols = (const void *)values[DT_SYMTAB];
    const uintptr_t tables[][2] = {{values[DT_RELA] + dynamic.num_relative * sizeof(ElfW(Rela)),
                                    values[DT_RELA] + values[DT_RELASZ]},
                                   {values[DT_JMPREL], values[DT_JMPREL] + values[DT_PLTRELSZ]}};
    for (int t = 0; t < COUNT_OF(tables); t++) {
        for (const ElfW(Rela) *entry = (const void *)tables[t][0]; (uintptr_t)entry < tables[t][1];
             entry++) {
            const char *name =
                (const char *)(values[DT_STRTAB] + symbols[ELF64_R_SYM(entry->r_info)].st_name);
            for (int i = 0; *name != '_' && i < COUNT_OF(imports); i++) {
                if (strcmp(name, imports[i].name) == 0) {
                    redirect(library->dlpi_addr + entry->r_offset,
                             is_cxx ? imports[i].for_cxx : imports[i].for_others);
                }
            }
        }
    }
}

typedef struct Search {
    uintptr_t code;
    bool allocates;
    bool needs_cxx;
    bool is_past_plugin;
} Search;

static bool holds(const struct dl_phdr_info *library, uintptr_t code) {
    bool found = false;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr;
         segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        found |= segment->p_type == PT_LOAD &&
                 code - library->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    }
    return found;
}

static int visit_plugin(struct dl_phdr_info *library, size_t size, void *context) {
    /* Rust's library says this and aborts when an allocation fails. That is no plugin's fault. */
    static const char last_words_of_rust[] = "memory allocation of ";
    Search *search = context;
    if (!holds(library, search->code)) {
        return 0;
    }
    plugin_survives_failure = true;
    search->needs_cxx = read_dynamic(library).needs_cxx;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr;
         segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        const uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags == (PF_R | PF_W)) {
            search->allocates |= redirect_data(start, start + segment->p_filesz);
            watcher->statics = (Region){(char *)start, segment->p_memsz};
        }
    }
    for (const ElfW(Phdr) *segment = library->dlpi_phdr;
         search->allocates && segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        plugin_survives_failure &=
            segment->p_type != PT_LOAD || segment->p_flags != PF_R ||
            __sanitizer_get_current_allocated_bytes ||
            !memmem((const void *)(library->dlpi_addr + segment->p_vaddr), segment->p_filesz,
                    last_words_of_rust, strlen(last_words_of_rust));
    }
    return 1;
}

/* The libraries that only the plugin needs come after it. */
static int visit_other(struct dl_phdr_info *library, size_t size, void *context) {
    Search *search = context;
    const bool is_cxx = search->needs_cxx && is_cxx_library(library->dlpi_name);
    if (holds(library, search->code)) {
        search->is_past_plugin = true;
    } else if (is_cxx || search->is_past_plugin || strstr(library->dlpi_name, "/libc.so")) {
        redirect_named(library, is_cxx);
    }
    return 0;
}

void heap_intercept(Monitor *monitor, const void *code) {
    Search search = {.code = (uintptr_t)code};
    watcher = monitor;
    (void)dl_iterate_phdr(visit_plugin, &search);
    if ((search.allocates || search.needs_cxx) && !__sanitizer_get_current_allocated_bytes) {
        (void)dl_iterate_phdr(visit_other, &search);
    }
}
