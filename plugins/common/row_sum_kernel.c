/* A row's sum stays in registers, a tile of columns at a time. Where the width is no multiple of
 * the vector, the last vector overlaps the one before it, and both compute the same bits there. */
#include "row_sum_kernel.h"

#include "vector.h"

enum { MOST_VECTORS = 8 };

/* Columns `left` onwards, in `count` vectors, of which the last starts at column left + last. */
SPECIALISED void sum_vectors(const SpanSum *sum, int64_t left, int64_t last, int count,
                             OpdockDType index_dtype) {
    const Span span = *sum->span;
    const void *indptr = sum->pattern->indptr;
    const void *indices = sum->pattern->indices;
    const int64_t weight_stride = sum->weight_stride;
    const int64_t source_stride = sum->source_stride;
    const int64_t out_stride = sum->out_stride;
    const Real *weight = sum->weights;
    const Real *source = (const Real *)sum->source + left;
    Real *out = (Real *)sum->out + left;
    for (int64_t row = span.first_row, p = span.begin; row < span.end_row; row++) {
        Vector total[MOST_VECTORS];
        UNROLLED for (int64_t v = 0; v < count; v++) {
            total[v] = (Vector){0};
        }
        const int64_t end = min64(span.end, opdock_index(indptr, index_dtype, row + 1));
        for (; p < end; p++, weight += weight_stride) {
            const Real *from = source + opdock_index(indices, index_dtype, p) * source_stride;
            UNROLLED for (int64_t v = 0; v < count; v++) {
                total[v] += *weight * load(from + (v == count - 1 ? last : v * LANES));
            }
        }
        UNROLLED for (int64_t v = 0; v < count; v++) {
            store(out + (v == count - 1 ? last : v * LANES), total[v]);
        }
        out += out_stride;
    }
}

/* All of a row that is shorter than a vector. */
SPECIALISED void sum_scalars(const SpanSum *sum, int count, OpdockDType index_dtype) {
    const Span span = *sum->span;
    const void *indptr = sum->pattern->indptr;
    const void *indices = sum->pattern->indices;
    const Real *weight = sum->weights;
    Real *out = sum->out;
    for (int64_t row = span.first_row, p = span.begin; row < span.end_row; row++) {
        Real total[3] = {0};
        const int64_t end = min64(span.end, opdock_index(indptr, index_dtype, row + 1));
        for (; p < end; p++, weight += sum->weight_stride) {
            const Real *from = (const Real *)sum->source +
                               opdock_index(indices, index_dtype, p) * sum->source_stride;
            UNROLLED for (int v = 0; v < count; v++) {
                total[v] += *weight * from[v];
            }
        }
        UNROLLED for (int v = 0; v < count; v++) {
            out[v] = total[v];
        }
        out += sum->out_stride;
    }
}

SPECIALISED void sum_tiles(const SpanSum *sum, OpdockDType index_dtype) {
    if (VECTOR_BYTES == 16 && sum->width < LANES) {
        sum->width == 1   ? sum_scalars(sum, 1, index_dtype)
        : sum->width == 2 ? sum_scalars(sum, 2, index_dtype)
                          : sum_scalars(sum, 3, index_dtype);
        return;
    }
    for (int64_t left = 0; left < sum->width; left += (int64_t)MOST_VECTORS * LANES) {
        const int64_t width = min64(sum->width - left, (int64_t)MOST_VECTORS * LANES);
        UNROLLED for (int count = 1; count <= MOST_VECTORS; count++) {
            if (count == ceil_div(width, LANES)) {
                sum_vectors(sum, left, width - LANES, count, index_dtype);
            }
        }
    }
}

void VARIANT(sum_span)(const SpanSum *sum) {
    if (sum->pattern->index_dtype == OPDOCK_INT32) {
        sum_tiles(sum, OPDOCK_INT32);
    } else {
        sum_tiles(sum, OPDOCK_INT64);
    }
}
