#include "sddmm.h"

#include "common/overflow.h"
#include "common/pattern/reuse.h"
#include "sddmm_kernel.h"

typedef struct Job {
    const Pattern *pattern;
    EntryDot dot;
    DotSpan *kernel;
    Split split;
    int64_t ahead;
} Job;

static void dot_spans(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    for (int64_t i = begin; i < end; i++) {
        job->kernel(job->pattern, &job->split.spans[i], &job->dot, job->ahead);
    }
}

/* Takes again each product that is not finite. */
static void mend_entries(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    const Pattern *pattern = job->pattern;
    const EntryDot *dot = &job->dot;
    const MXTensor a = {.data = (void *)dot->by_row, .dtype = dot->dtype};
    const MXTensor b = {.data = (void *)dot->by_column, .dtype = dot->dtype};
    const MXTensor out = {.data = dot->out, .dtype = dot->dtype};
    const int64_t head_width = dot->width / dot->heads;
    for (int64_t p = begin; p < end; p++) {
        for (int64_t head = 0; head < dot->heads; head++) {
            const int64_t place = pattern_slot(pattern, p) * dot->heads + head;
            if (isfinite(opdock_value(&out, place))) {
                continue;
            }
            const int64_t row = row_holding(pattern, p) * dot->width;
            const int64_t column = pattern_column(pattern, p) * dot->width;
            double total = 0;
            for (int64_t j = head * head_width; j < (head + 1) * head_width; j++) {
                total += opdock_value(&a, row + j) * opdock_value(&b, column + j) * SHRINK;
            }
            mend_result(&out, place, total);
        }
    }
}

OpdockStatus entry_dot(OpResource *res, const Pattern *pattern, const EntryDot *dot) {
    const int64_t size = OPDOCK_DTYPE_BYTES(dot->dtype);
    Job job = {.pattern = pattern, .dot = *dot};
    job.dot.heads = max64(1, dot->heads);
    if (pattern->nnz == 0 || dot->width == 0) {
        return zero_bytes(res, dot->out, pattern->nnz * job.dot.heads * size);
    }
    job.kernel = PICK_VARIANT(dot_span, dot->isa, dot->dtype, dot->width / job.dot.heads);
    const int64_t row_bytes = dot->width * size;
    job.ahead = prefetch_distance(reuse_of(pattern, row_bytes), row_bytes);
    OPDOCK_TRY(split_of(res, pattern, &job.split));
    bool overflowed = false;
    OPDOCK_TRY(parallel_for_watched(res, job.split.num_spans, span_grain(row_bytes), dot_spans,
                                    &job, &overflowed));
    return overflowed
               ? res->parallel_for(res, pattern->nnz, grain_for(row_bytes), mend_entries, &job)
               : OPDOCK_OK;
}
