/* The way that a pattern reuses the dense rows that its entries gather decides how to fetch
 * them. */
#pragma once

#include "pattern.h"

typedef enum Reuse {
    REUSE_CLOSE,  /* the rows are few, or neighbours share most of them, as in a mesh */
    REUSE_SKEWED, /* some rows are much in demand and others rarely, as in a social graph */
    REUSE_EVEN,   /* any row is as likely as another */
} Reuse;

/* Judges the reuse from a sample of the entries. The answer depends on nothing but the
 * arguments. */
Reuse reuse_of(const Pattern *pattern, int64_t row_bytes);

/* Returns how many entries ahead a kernel should prefetch rows, or 0 if that would slow it. */
int64_t prefetch_distance(Reuse reuse, int64_t row_bytes);
