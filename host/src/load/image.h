/* A loaded library's memory, and cutting it loose from its file. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "library.h"

typedef struct Image {
    uintptr_t base; /* what the addresses in its segments are counted from */
    const Elf64_Phdr *segments;
    size_t num_segments;
    char name[LIBRARY_NAME_BYTES]; /* as the loader knows it */
} Image;

/* Number 0 is a library that has just been loaded. The others came with it, and have names that
 * start with `folder`, as those found through $ORIGIN do. False if there is no such number. */
bool image_find(void *library, const char *folder, int number, Image *image);

/* An address within it. */
const void *image_address(const Image *image);

/* Replaces the pages that map the file with anonymous copies, at the same addresses. Writing to a
 * file changes the pages that map it, and truncating it discards even those that the process has
 * changed. Pages that the system does not let it replace stay as they are. Nothing else may write
 * to the library's variables meanwhile. */
void image_detach(const Image *image);
