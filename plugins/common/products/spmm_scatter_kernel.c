#include "spmm_scatter_kernel.h"

#include "common/vector.h"

enum { MOST_VECTORS = WIDEST_SCATTERED_ROW / VECTOR_BYTES };

/* Moves the sum of a column's latest piece to its hub's total, which it returns. */
static __attribute__((noinline)) const double *close_piece(Scatter *scatter, int64_t column) {
    const int64_t width = scatter->sum->width;
    const bool first = !scatter->hubs[column];
    if (first) {
        scatter->hubs[column] = ++scatter->num_hubs;
    }
    double *total = scatter->hub_totals + (scatter->hubs[column] - 1) * width;
    Real *piece = (Real *)scatter->totals + column * round_up(width, LANES);
    for (int64_t i = 0; i < width; i++) {
        total[i] = (first ? 0 : total[i]) + piece[i];
        piece[i] = 0;
    }
    scatter->terms[column] = 0;
    return total;
}

SPECIALISED void add_entries(Scatter *scatter, int64_t first, int64_t end, int64_t vectors,
                             OpdockDType index_dtype) {
    const Pattern pattern = *scatter->pattern;
    const Spmm sum = *scatter->sum;
    Real *totals = scatter->totals;
    uint16_t *terms = scatter->terms;
    const int64_t ahead = scatter->ahead;
    const int64_t last_to_prefetch = ahead ? pattern.nnz - ahead : 0;
    for (int64_t row = 0; row < pattern.rows; row++) {
        int64_t p = opdock_index(pattern.indptr, index_dtype, row);
        const int64_t stop = opdock_index(pattern.indptr, index_dtype, row + 1);
        if (p == stop || opdock_index(pattern.indices, index_dtype, stop - 1) < first) {
            continue;
        }
        while (opdock_index(pattern.indices, index_dtype, p) < first) {
            p++;
        }
        const Real *from = (const Real *)sum.source + row * sum.width;
        Real near_end[MOST_VECTORS * LANES];
        if ((pattern.rows - row) * sum.width < vectors * LANES) { /* or a load would pass it */
            memset(near_end, 0, sizeof near_end);
            from = memcpy(near_end, from, (size_t)sum.width * sizeof *from);
        }
        Vector source[MOST_VECTORS]; /* what lies past the row only ever reaches the padding */
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            source[v] = load(from + v * LANES);
        }
        for (; p < stop; p++) {
            const int64_t column = opdock_index(pattern.indices, index_dtype, p);
            if (column >= end) {
                break;
            }
            if (p < last_to_prefetch) { /* but never a line that another thread writes */
                const int64_t later = opdock_index(pattern.indices, index_dtype, p + ahead);
                const bool ours = (uint64_t)(later - first) < (uint64_t)(end - first);
                const Real *total = totals + (ours ? later : column) * vectors * LANES;
                UNROLLED for (int line = 0; line < vectors * VECTOR_BYTES; line += CACHE_LINE) {
                    prefetch_past(total, line);
                }
            }
            if (__builtin_expect(terms[column] == SPAN_ENTRIES, 0)) {
                close_piece(scatter, column);
            }
            terms[column]++;
            const Real weight = ((const Real *)sum.weights)[p];
            UNROLLED for (int64_t v = 0; v < vectors; v++) {
                Real *total = totals + (column * vectors + v) * LANES;
                store(total, load(total) + weight * source[v]);
            }
        }
    }
}

void VARIANT(scatter_columns)(Scatter *scatter, int64_t first, int64_t end) {
    const int64_t width = scatter->sum->width;
    const int64_t padded = round_up(width, LANES);
    Real *totals = scatter->totals;
    memset(totals + first * padded, 0, (size_t)((end - first) * padded) * sizeof *totals);
    memset(scatter->terms + first, 0, (size_t)(end - first) * sizeof *scatter->terms);
    memset(scatter->hubs + first, 0, (size_t)(end - first) * sizeof *scatter->hubs);
    UNROLLED for (int64_t vectors = 1; vectors <= MOST_VECTORS; vectors++) {
        if (vectors * LANES == padded) {
            scatter->pattern->index_dtype == OPDOCK_INT32
                ? add_entries(scatter, first, end, vectors, OPDOCK_INT32)
                : add_entries(scatter, first, end, vectors, OPDOCK_INT64);
        }
    }
    for (int64_t column = first; column < end; column++) {
        Real *out = (Real *)scatter->sum->out + column * width;
        if (scatter->hubs[column]) {
            const double *total = close_piece(scatter, column);
            for (int64_t i = 0; i < width; i++) {
                out[i] = (Real)total[i];
            }
        } else if (out != totals + column * padded) {
            memcpy(out, totals + column * padded, (size_t)width * sizeof *out);
        }
    }
}
