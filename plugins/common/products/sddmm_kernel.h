/* The inner loops of sddmm(). */
#ifndef OPDOCK_COMMON_PRODUCTS_SDDMM_KERNEL_H
#define OPDOCK_COMMON_PRODUCTS_SDDMM_KERNEL_H

#include "common/pattern/split.h"
#include "common/variants.h"
#include "sddmm.h"

/* Needs at least one head, of at least one value. Prefetches the rows of the entries that are
 * `ahead` places on, unless that is 0. */
typedef void SddmmKernel(const Pattern *pattern, const Span *span, const Sddmm *dot, int64_t ahead);
DECLARE_VARIANTS(SddmmKernel, sddmm_span);

#endif
