#include "image.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- Finding ------------------------------------------------------------------------------- */

typedef struct Search {
    const char *first; /* the library's name, until the search has passed it */
    const char *folder;
    int to_skip;
    Image *image;
} Search;

/* The loader lists libraries in the order in which it loaded them. */
static int match_library(struct dl_phdr_info *info, size_t size, void *arg) {
    Search *search = arg;
    if (search->first ? strcmp(info->dlpi_name, search->first) != 0
                      : strncmp(info->dlpi_name, search->folder, strlen(search->folder)) != 0) {
        return 0;
    }
    search->first = NULL;
    if (search->to_skip-- > 0) {
        return 0;
    }
    Image *image = search->image;
    image->base = info->dlpi_addr;
    image->segments = info->dlpi_phdr;
    image->num_segments = info->dlpi_phnum;
    (void)snprintf(image->name, sizeof image->name, "%s", info->dlpi_name);
    return 1;
}

bool image_find(void *library, const char *folder, int number, Image *image) {
    struct link_map *map = NULL;
    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 &&
           dl_iterate_phdr(match_library, &(Search){map->l_name, folder, number, image});
}

const void *image_address(const Image *image) {
    const Elf64_Phdr *segment = image->segments;
    while (segment->p_type != PT_LOAD) {
        segment++;
    }
    return (const void *)(image->base + segment->p_vaddr);
}

/* ---- Detaching ----------------------------------------------------------------------------- */

static uintptr_t page_start(uintptr_t address) {
    return address & -(uintptr_t)getpagesize();
}

static uintptr_t clamp(uintptr_t address, uintptr_t low, uintptr_t high) {
    return address < low ? low : address > high ? high : address;
}

/* This avoids memcpy(), which a sanitizer would stop at the gaps that it puts between variables. */
__attribute__((no_sanitize("address", "thread"))) static void
copy_words(uint64_t *to, const volatile uint64_t *from, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *to; i++) {
        to[i] = from[i]; // NOLINT(clang-analyzer-core.NullDereference): no library is at 0
    }
}

/* mremap() swaps the pages in one step, so code that is running in them does not notice. */
static void replace_pages(uintptr_t start, uintptr_t end, int protection) {
    const size_t bytes = end - start;
    char *copy = bytes ? mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                       : MAP_FAILED;
    if (copy == MAP_FAILED) {
        return;
    }
    copy_words((void *)copy, (const void *)start, bytes);
    if (protection & PROT_EXEC) {
        __builtin___clear_cache(copy, copy + bytes);
    }
    if (mprotect(copy, bytes, protection) != 0 ||
        mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)start) == MAP_FAILED) {
        (void)munmap(copy, bytes);
    }
}

void image_detach(const Image *image) {
    const Elf64_Phdr *last = image->segments + image->num_segments;
    uintptr_t sealed_start = 0; /* what the loader made read-only once it had relocated it */
    uintptr_t sealed_end = 0;
    for (const Elf64_Phdr *segment = image->segments; segment < last; segment++) {
        if (segment->p_type == PT_GNU_RELRO) {
            sealed_start = page_start(image->base + segment->p_vaddr);
            sealed_end = page_start(image->base + segment->p_vaddr + segment->p_memsz);
        }
    }
    for (const Elf64_Phdr *segment = image->segments; segment < last; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R) {
            const uintptr_t address = image->base + segment->p_vaddr;
            const uintptr_t start = page_start(address);
            const uintptr_t end = page_start(address + segment->p_filesz + getpagesize() - 1);
            const int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                                   (segment->p_flags & PF_X ? PROT_EXEC : 0);
            const uintptr_t low = clamp(sealed_start, start, end);
            const uintptr_t high = clamp(sealed_end, start, end);
            replace_pages(start, low, protection);
            replace_pages(low, high, PROT_READ);
            replace_pages(high, end, protection);
        }
    }
}
