#include "cpu.h"

#include "common/pattern/split.h"
#include "common/vector.h"
#include "update.h"

enum {
    LINE = 64 / sizeof(Real), /* values in a cache line */
    AHEAD = 8,                /* rows between a prefetch and its use */
    PREFETCHED = 8 * LINE,    /* of a longer row, the hardware fetches the rest */
};

SPECIALISED bool has_second_state(Rule rule) {
    return rule == ADADELTA || rule == ADAM;
}

/* The rows that a batch touches lie far apart in a large table, where nothing predicts them. */
SPECIALISED void prefetch(Rule rule, const Step *step, int64_t i) {
    __builtin_prefetch((Real *)step->weight + i, 1);
    __builtin_prefetch((Real *)step->first + i, 1);
    if (has_second_state(rule)) {
        __builtin_prefetch((Real *)step->second + i, 1);
    }
}

/* Applies `count` values from position `at` of the weight on. With a sum for each column, the
 * compiler can use vectors without reordering additions. */
SPECIALISED void update_run(Rule rule, const Settings *settings, const Real *restrict grad,
                            Real *restrict weight, Real *restrict first, Real *restrict second,
                            int64_t at, int64_t count, double *restrict sums) {
    for (int64_t j = 0; j < count; j++) {
        const Real multiplier = update(rule, settings, grad[j], weight, first, second, at + j);
        if (rule == ADAGRAD) {
            sums[j] += multiplier;
        }
    }
}

SPECIALISED double update_rows(Rule rule, const Step *step, int64_t begin, int64_t end) {
    const int64_t width = step->width;
    double sums[PREFETCHED] = {0};
    for (int64_t row = begin / width, p = begin; p < end; row++) {
        if (step->row_ids && (row + AHEAD) * width < end) {
            const int64_t coming = step_row_start(step, row + AHEAD);
            for (int64_t j = 0; j < min64(width, PREFETCHED); j += LINE) {
                prefetch(rule, step, coming + j);
            }
            prefetch(rule, step, coming + width - 1);
        }
        const int64_t shift = step_row_start(step, row) - row * width;
        for (const int64_t row_end = min64(end, (row + 1) * width); p < row_end;) {
            const int64_t count = min64(row_end - p, PREFETCHED);
            update_run(rule, &step->settings, (const Real *)step->grad + p, step->weight,
                       step->first, step->second, p + shift, count, sums);
            p += count;
        }
    }
    double sum = 0;
    for (int j = 0; rule == ADAGRAD && j < PREFETCHED; j++) {
        sum += sums[j];
    }
    return sum;
}

static double update_entries(const Step *step, const MXTensor *grad, int64_t begin, int64_t end) {
    const Pattern pattern = pattern_of(grad);
    const int64_t row_stride = grad->stype == OPDOCK_CSR ? grad->shape[1] : 1;
    const int64_t column_stride = grad->stype == OPDOCK_CSR ? 1 : grad->shape[1];
    double sum = 0;
    for (int64_t row = row_holding(&pattern, begin), p = begin; p < end; row++) {
        for (const int64_t row_end = min64(end, pattern_start(&pattern, row + 1)); p < row_end;
             p++) {
            sum += update(step->rule, &step->settings, ((const Real *)step->grad)[p], step->weight,
                          step->first, step->second,
                          row * row_stride + pattern_column(&pattern, p) * column_stride);
        }
    }
    return sum;
}

double VARIANT(update_range)(const Step *shared, const MXTensor *grad, int64_t begin, int64_t end) {
    const Step step = *shared; /* a local copy cannot alias the values, so it stays in registers */
    if (grad->stype == OPDOCK_CSR || grad->stype == OPDOCK_CSC) {
        return update_entries(&step, grad, begin, end);
    }
    switch (step.rule) {
    case SGD_MOMENTUM:
        return update_rows(SGD_MOMENTUM, &step, begin, end);
    case ADAGRAD:
        return update_rows(ADAGRAD, &step, begin, end);
    case ADADELTA:
        return update_rows(ADADELTA, &step, begin, end);
    default:
        return update_rows(ADAM, &step, begin, end);
    }
}
