/* The inner loops of entry_dot(). */
#ifndef OPDOCK_COMMON_ENTRY_DOT_KERNEL_H
#define OPDOCK_COMMON_ENTRY_DOT_KERNEL_H

#include "entry_dot.h"
#include "split.h"
#include "variants.h"

/* Needs at least one head, of at least one value. Prefetches the rows of the entries that are
 * `ahead` places on, unless that is 0. */
typedef void DotSpan(const Pattern *pattern, const Span *span, const EntryDot *dot, int64_t ahead);
DECLARE_VARIANTS(DotSpan, dot_span);

#endif
