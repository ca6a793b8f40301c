#include "entry_dot_kernel.h"

#include "vector.h"

enum { BLOCK = 256 * LANES }; /* values that are summed before their sum joins the total */

SPECIALISED Real dot_rows(const Real *a, const Real *b, int64_t width) {
    const int64_t whole = width / LANES * LANES;
    Vector total = {0};
    for (int64_t block = 0; block < whole; block += BLOCK) {
        Vector part = {0};
        for (int64_t j = block; j < min64(block + BLOCK, whole); j += LANES) {
            part += load(a + j) * load(b + j);
        }
        total += part;
    }
    Real sum = 0;
    for (int64_t j = whole; j < width; j++) {
        sum += a[j] * b[j];
    }
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        sum += total[lane];
    }
    return sum;
}

void VARIANT(dot_span)(const Pattern *pattern, const Span *span, const EntryDot *dot) {
    const int64_t head_width = dot->width / dot->heads;
    for (int64_t row = span->first_row, p = span->begin; row < span->end_row; row++) {
        const Real *a = (const Real *)dot->by_row + row * dot->width;
        for (const int64_t end = span_row_end(pattern, span, row); p < end; p++) {
            const Real *b = (const Real *)dot->by_column + pattern_column(pattern, p) * dot->width;
            Real *out = (Real *)dot->out + pattern_slot(pattern, p) * dot->heads;
            for (int64_t head = 0; head < dot->heads; head++) {
                out[head] = dot_rows(a + head * head_width, b + head * head_width, head_width);
            }
        }
    }
}
