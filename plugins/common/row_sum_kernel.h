/* The inner loops of row_sum(). */
#ifndef OPDOCK_COMMON_ROW_SUM_KERNEL_H
#define OPDOCK_COMMON_ROW_SUM_KERNEL_H

#include "split.h"
#include "variants.h"

/* The sums of one span, over `width` adjacent columns. Strides count values. */
typedef struct SpanSum {
    const Pattern *pattern;
    const Span *span;
    const void *weights; /* starts at the span's first entry */
    int64_t weight_stride;
    const void *source;
    int64_t source_stride;
    void *out; /* starts at the span's first row */
    int64_t out_stride;
    int64_t width;
} SpanSum;

typedef void SumSpan(const SpanSum *sum);
DECLARE_VARIANTS(SumSpan, sum_span);

#endif
