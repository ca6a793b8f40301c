/* How a pattern reuses the dense rows that its entries gather, which decides how to fetch them. */
#ifndef OPDOCK_COMMON_PATTERN_REUSE_H
#define OPDOCK_COMMON_PATTERN_REUSE_H

#include "pattern.h"

typedef enum Reuse {
    REUSE_CLOSE,  /* the rows are few, or neighbours share most of them, as in a mesh */
    REUSE_SKEWED, /* some rows are much in demand and others rarely, as in a social graph */
    REUSE_EVEN,   /* any row is as likely as another */
} Reuse;

/* Judges from a sample of the entries. The answer depends on nothing but the arguments. */
Reuse reuse_of(const Pattern *pattern, int64_t row_bytes);

/* How many entries ahead of itself a kernel should prefetch rows. 0 if that would only slow it. */
int64_t prefetch_distance(Reuse reuse, int64_t row_bytes);

#endif
