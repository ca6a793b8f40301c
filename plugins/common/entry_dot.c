#include "entry_dot.h"

#include "entry_dot_kernel.h"
#include "reuse.h"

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
    return res->parallel_for(res, job.split.num_spans, span_grain(row_bytes), dot_spans, &job);
}
