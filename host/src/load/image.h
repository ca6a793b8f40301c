/* An image is a loaded library's memory. The host detaches it from the library's file. */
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

/* Finds image `number`, and returns whether there is one. Number 0 is a library that has just been
 * loaded. The others came with it from `folder`, as those found through $ORIGIN do. */
bool image_find(void *library, const char *folder, int number, Image *image);

/* Returns some address within the image. */
const void *image_address(const Image *image);

/* Replaces the pages that map the file with anonymous copies, at the same addresses. Writing to a
 * file changes the pages that map it, and truncating it discards even those that the process has
 * changed. Pages that the system does not let it replace stay as they are. Nothing else may write
 * to the library's variables meanwhile. */
void image_detach(const Image *image);
