/* Groups are mostly shorter than a few vectors, so the exponentials of a whole span are taken at
 * once, whatever groups they belong to. Columns are taken one at a time. */
#include "kernels.h"

#include "normaliser.h"
#include "sweep.h"

typedef struct Workspace {
    SpanList places;
    Real terms[SPAN_ENTRIES + LANES];
} Workspace;

/* Where a row's entries end, counted from the span's first. */
static int64_t row_end(const Softmax *softmax, const Span *span, int64_t row) {
    return span_row_end(&softmax->groups, span, row) - span->begin;
}

static void list_places(const Softmax *softmax, const Span *span, SpanList places) {
    list_span(&softmax->groups, span, softmax->groups.slots, softmax->width, places);
}

/* Returns the normaliser of the last row. */
static Normaliser normalise_column(const Softmax *softmax, const Span *span, Workspace *workspace,
                                   int64_t column) {
    const int64_t *places = workspace->places;
    Real *restrict terms = workspace->terms;
    const Real *logits = (const Real *)softmax->values + column;
    Real *out = (Real *)softmax->result + column;
    const int64_t count = span->end - span->begin;
    Normaliser last = {0};
    for (int64_t i = 0; i < count; i++) {
        terms[i] = logits[places[i]];
    }
    store(terms + count, splat(0));
    for (int64_t row = span->first_row, begin = 0, end; row < span->end_row; row++, begin = end) {
        end = row_end(softmax, span, row);
        last.peak = LOWEST;
        for (int64_t i = begin; i < end; i++) {
            last.peak = terms[i] > last.peak ? terms[i] : last.peak;
        }
        for (int64_t i = begin; i < end; i++) {
            terms[i] -= last.peak;
        }
    }
    for (int64_t i = 0; i < count; i += LANES) {
        store(terms + i, exponential(load(terms + i)));
    }
    for (int64_t row = span->first_row, begin = 0, end; row < span->end_row; row++, begin = end) {
        end = row_end(softmax, span, row);
        double total = 0;
        for (int64_t i = begin; i < end; i++) {
            total += terms[i];
        }
        last.scale = scale_for(total);
        for (int64_t i = begin; i < end; i++) {
            out[places[i]] = terms[i] * last.scale;
        }
    }
    return last;
}

/* A piece's partial result is its peaks, and then its scales. */
static void normalise_span(const void *job, const Span *span, void *partial, void *memory) {
    const Softmax *softmax = job;
    Workspace *workspace = memory;
    list_places(softmax, span, workspace->places);
    for (int64_t column = 0; column < softmax->width; column++) {
        const Normaliser last = normalise_column(softmax, span, workspace, column);
        if (partial) {
            ((Real *)partial)[column] = last.peak;
            ((Real *)partial)[softmax->width + column] = last.scale;
        }
    }
}

static void join_pieces(const void *job, int64_t row, void *partials, int64_t count) {
    const int64_t width = ((const Softmax *)job)->width;
    for (Real *peaks = partials; peaks < (Real *)partials + width; peaks++) {
        (void)join_normalisers(peaks, peaks + width, count, 2 * width);
    }
}

static void correct_piece(const void *job, const Span *span, const void *partial) {
    const Softmax *softmax = job;
    const Real *factors = (const Real *)partial + softmax->width;
    for (int64_t p = span->begin; p < span->end; p++) {
        Real *out = (Real *)softmax->result + pattern_slot(&softmax->groups, p) * softmax->width;
        for (int64_t column = 0; column < softmax->width; column++) {
            out[column] *= factors[column];
        }
    }
}

/* ---- Backward: y (dy - the group's sum of y dy) --------------------------------------------- */

static void write_gradients(const Softmax *softmax, const int64_t *places, int64_t count,
                            int64_t column, double sum) {
    const Real *y = (const Real *)softmax->values + column;
    const Real *dy = (const Real *)softmax->out_gradient + column;
    Real *dx = (Real *)softmax->result + column;
    for (int64_t i = 0; i < count; i++) {
        dx[places[i]] = y[places[i]] * (dy[places[i]] - (Real)sum);
    }
}

static void sum_span(const void *job, const Span *span, void *partial, void *workspace) {
    const Softmax *softmax = job;
    const Real *y = softmax->values;
    const Real *dy = softmax->out_gradient;
    int64_t *places = ((Workspace *)workspace)->places;
    list_places(softmax, span, places);
    for (int64_t row = span->first_row, begin = 0, end; row < span->end_row; row++, begin = end) {
        end = row_end(softmax, span, row);
        for (int64_t column = 0; column < softmax->width; column++) {
            double sum = 0;
            for (int64_t i = begin; i < end; i++) {
                sum += y[places[i] + column] * dy[places[i] + column];
            }
            if (partial) {
                ((double *)partial)[column] = sum;
            } else {
                write_gradients(softmax, places + begin, end - begin, column, sum);
            }
        }
    }
}

/* Gives every piece the sum of them all. */
static void join_sums(const void *job, int64_t row, void *partials, int64_t count) {
    const int64_t width = ((const Softmax *)job)->width;
    double *sums = partials;
    for (int64_t i = width; i < count * width; i++) {
        sums[i] += sums[i - width];
    }
    for (int64_t i = (count - 1) * width - 1; i >= 0; i--) {
        sums[i] = sums[i + width];
    }
}

static void write_piece(const void *job, const Span *span, const void *partial) {
    const Softmax *softmax = job;
    SpanList places;
    list_places(softmax, span, places);
    for (int64_t column = 0; column < softmax->width; column++) {
        write_gradients(softmax, places, span->end - span->begin, column,
                        ((const double *)partial)[column]);
    }
}

OpdockStatus VARIANT(softmax)(OpResource *res, const Softmax *softmax) {
    const bool backward = softmax->out_gradient;
    return sweep_rows(
        res, &softmax->groups,
        &(Sweep){.job = softmax,
                 .entry_bytes = softmax->width * 32,
                 .partial_bytes =
                     softmax->width * (int64_t)(backward ? sizeof(double) : sizeof(Normaliser)),
                 .workspace_bytes = sizeof(Workspace),
                 .reduce = backward ? sum_span : normalise_span,
                 .join = backward ? join_sums : join_pieces,
                 .revisit = backward ? write_piece : correct_piece});
}
