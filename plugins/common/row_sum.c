#include "row_sum.h"

#include "row_sum_kernel.h"

typedef struct Job {
    const Pattern *pattern;
    RowSum sum;
    int64_t size; /* of a value */
    SumSpan *kernel;
    Split split;
    char *partials; /* a row for each piece of a long row */
    char *gathered; /* for each worker, a span's weights in order, if the pattern has slots */
} Job;

static const void *one(OpdockDType dtype) {
    static const float narrow = 1;
    static const double wide = 1;
    return dtype == OPDOCK_FLOAT32 ? (const void *)&narrow : &wide;
}

/* The weights of a span's entries, in order. */
static const char *span_weights(const Job *job, const Span *span, int32_t worker) {
    const Pattern pattern = *job->pattern;
    const char *weights = job->sum.weights;
    const int64_t size = job->sum.heads * job->size;
    if (!pattern.slots) {
        return weights + span->begin * size;
    }
    char *gathered = job->gathered + size * SPAN_ENTRIES * worker;
    for (int64_t i = 0, p = span->begin, end = span->end; p < end; i++, p++) {
        copy_value(gathered, i, weights, pattern_slot(&pattern, p), size);
    }
    return gathered;
}

static void finish_rows(const Job *job, int64_t first_row, int64_t end_row) {
    if (job->sum.finish) {
        job->sum.finish(job->sum.finish_arg, first_row, end_row);
    }
}

static void sum_spans(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    const RowSum *sum = &job->sum;
    const int64_t row_bytes = sum->width * job->size;
    const int64_t head_width = sum->width / sum->heads;
    for (const Span *span = job->split.spans + begin; span < job->split.spans + end; span++) {
        const char *weights = sum->weights ? span_weights(job, span, worker) : one(sum->dtype);
        char *out = span->piece < 0 ? (char *)sum->out + span->first_row * row_bytes
                                    : job->partials + span->piece * row_bytes;
        for (int64_t head = 0; head < sum->heads; head++) {
            const int64_t left = head * head_width * job->size;
            job->kernel(&(SpanSum){.pattern = job->pattern,
                                   .span = span,
                                   .weights = weights + head * job->size,
                                   .weight_stride = sum->weights ? sum->heads : 0,
                                   .source = (const char *)sum->source + left,
                                   .source_stride = sum->width,
                                   .out = out + left,
                                   .out_stride = sum->width,
                                   .width = head_width});
        }
        if (span->piece < 0) {
            finish_rows(job, span->first_row, span->end_row);
        }
    }
}

/* Adds up the pieces of each long row, in double. */
static void join_pieces(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    const int64_t width = job->sum.width;
    const MXTensor partials = {.data = job->partials, .dtype = job->sum.dtype};
    const MXTensor out = {.data = job->sum.out, .dtype = job->sum.dtype};
    for (int64_t i = begin; i < end; i++) {
        const LongRow row = job->split.long_rows[i];
        for (int64_t column = 0; column < width; column++) {
            double total = 0;
            for (int64_t piece = row.first_piece; piece < row.end_piece; piece++) {
                total += opdock_value(&partials, piece * width + column);
            }
            opdock_set_value(&out, row.row * width + column, total);
        }
        finish_rows(job, row.row, row.row + 1);
    }
}

OpdockStatus row_sum(OpResource *res, const Pattern *pattern, const RowSum *sum) {
    if (pattern->rows == 0 || sum->width == 0) {
        return OPDOCK_OK;
    }
    Job job = {.pattern = pattern, .sum = *sum, .size = OPDOCK_DTYPE_BYTES(sum->dtype)};
    if (pattern->nnz == 0) { /* and so `source` may be NULL */
        OPDOCK_TRY(zero_bytes(res, sum->out, pattern->rows * sum->width * job.size));
        finish_rows(&job, 0, pattern->rows);
        return OPDOCK_OK;
    }
    job.sum.heads = sum->weights ? max64(1, sum->heads) : 1;
    job.kernel = PICK_VARIANT(sum_span, sum->isa, sum->dtype, sum->width / job.sum.heads);
    OPDOCK_TRY(split_of(res, pattern, &job.split));

    const int64_t row_bytes = sum->width * job.size;
    const int64_t gathered = sum->weights && pattern->slots ? SPAN_ENTRIES : 0;
    job.partials = res->alloc_cpu(res, job.split.num_pieces, row_bytes);
    job.gathered = res->alloc_cpu(res, res->num_workers * gathered, job.sum.heads * job.size);
    if (!job.partials || !job.gathered) {
        return OPDOCK_NO_MEMORY;
    }
    OPDOCK_TRY(res->parallel_for(res, job.split.num_spans, span_grain(row_bytes), sum_spans, &job));
    return res->parallel_for(res, job.split.num_long_rows, grain_for(16 * row_bytes), join_pieces,
                             &job);
}
