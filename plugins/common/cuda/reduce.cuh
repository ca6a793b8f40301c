/* Reductions whose order depends only on sizes and the pattern, so that results repeat bit for bit
 * without atomics.
 *
 * reduce_rows() folds each row of a pattern, for each of `width` columns. A team of neighbouring
 * lanes takes a row: some side by side across the columns, so that loads coalesce, and some taking
 * turns along the entries. A row longer than PIECE is cut wherever the position is a multiple of
 * PIECE. A first launch folds all its pieces but the first, a team for each, and a second launch
 * adds them to the first piece. So no team sees more than PIECE entries, however skewed the rows,
 * and nothing needs to be prepared. A reducer is a struct of device pointers and numbers with:
 *
 *   using State = ...;                                           plain data, in 4-byte words
 *   __device__ State start() const;                              the result of an empty row
 *   __device__ State term(const Entry &, int64_t column) const;  what one entry contributes
 *   __device__ void merge(State &into, const State &) const;     in any order, start() included
 *   __device__ void finish(int64_t row, int64_t column, const State &) const;
 *
 * For vector loads, let a column be a Pack. Each reducer type is one more kernel to compile, so
 * make choices (a sum or a maximum, say) fields rather than template parameters. */
#pragma once

#include <string.h>

#include "common/reals.h"
#include "pattern.cuh"

namespace gpu {

struct Entry {
    int64_t row;
    int64_t index; /* from Pattern.indices */
    int64_t slot;  /* from Pattern.slots */
};

constexpr int64_t PIECE = 128;
constexpr int64_t RUN = 512; /* the pieces that a lane folds before they join its total */
constexpr int BATCH = 4;     /* the loads that a lane has in flight */

/* Returns the logarithm of the least power of two that is at least `count`, but at most `cap`. */
inline int lane_bits(int64_t count, int cap) {
    int bits = 0;
    while (bits < cap && int64_t{1} << bits < count) {
        bits++;
    }
    return bits;
}

/* Reads from the lane whose number differs by these bits. Every lane of the warp must call it. */
template <typename T> __device__ T shuffle_xor(T value, unsigned bits) {
    static_assert(sizeof(T) % 4 == 0);
    uint32_t words[sizeof(T) / 4];
    memcpy(words, &value, sizeof value);
    for (uint32_t &word : words) {
        word = __shfl_xor_sync(ALL_LANES, word, bits);
    }
    memcpy(&value, words, sizeof value);
    return value;
}

/* ---- Rows ---------------------------------------------------------------------------------- */

/* A team has 2^bits lanes, 2^column_bits of them side by side. */
struct Team {
    int column_bits;
    int bits;
};

/* One team folds these entries. */
struct Share {
    int64_t row; /* -1 for nothing */
    int64_t begin, end;
    int64_t first_piece, end_piece;
};

/* Returns the positions from number * PIECE that continue a long row. */
__device__ inline Share share_of_piece(const Pattern &pattern, int64_t number) {
    const int64_t begin = number * PIECE;
    if (begin >= pattern.nnz) {
        return {-1, 0, 0, 0, 0};
    }
    const int64_t row = pattern.row_holding(begin);
    const int64_t start = pattern.indptr[row];
    const int64_t end = pattern.indptr[row + 1];
    return {start < begin && end - start > PIECE ? row : -1, begin,
            end < begin + PIECE ? end : begin + PIECE, 0, 0};
}

__device__ inline Share share_of_row(const Pattern &pattern, int64_t row) {
    if (row >= pattern.rows) {
        return {-1, 0, 0, 0, 0};
    }
    const int64_t begin = pattern.indptr[row];
    const int64_t end = pattern.indptr[row + 1];
    const int64_t second = begin / PIECE + 1;
    return end - begin <= PIECE ? Share{row, begin, end, 0, 0}
                                : Share{row, begin, second * PIECE, second, (end - 1) / PIECE + 1};
}

/* Merges BATCH terms, `step` apart, or those of them below `count`. Past the end it loads the last
 * one again, since loads that need no branch can all be in flight at once. */
template <typename Reducer>
__device__ void fold_batch(const Reducer &reducer, const Pattern &pattern, const Share &share,
                           int first, int step, int64_t column, typename Reducer::State &state) {
    const int count = static_cast<int>(share.end - share.begin);
    int64_t positions[BATCH];
    int64_t indices[BATCH];
    int64_t slots[BATCH];
    for (int k = 0; k < BATCH; k++) {
        positions[k] = share.begin + (first + k * step < count ? first + k * step : count - 1);
    }
    pattern.indices.gather(positions, indices);
    pattern.slots.gather(positions, slots);
    typename Reducer::State terms[BATCH];
    for (int k = 0; k < BATCH; k++) {
        terms[k] = reducer.term({share.row, indices[k], slots[k]}, column);
    }
    for (int k = 0; k < BATCH; k++) {
        reducer.merge(state, first + k * step < count ? terms[k] : reducer.start());
    }
}

/* Merges up to RUN pieces, `step` apart. Two levels keep a float32 sum over a hub accurate. */
template <typename Reducer>
__device__ typename Reducer::State fold_run(const Reducer &reducer,
                                            const typename Reducer::State *pieces, int64_t width,
                                            int64_t first, int step, int64_t end) {
    end = first + RUN * step < end ? first + RUN * step : end;
    typename Reducer::State state = reducer.start();
#pragma unroll 4
    for (int64_t i = first; i < end; i += step) {
        const typename Reducer::State piece = pieces[i * width]; /* in one load */
        reducer.merge(state, piece);
    }
    return state;
}

template <typename Reducer>
__global__ void __launch_bounds__(THREADS)
    reduce_rows_kernel(Reducer reducer, Pattern pattern, int64_t width, Team team,
                       typename Reducer::State *pieces, bool for_pieces) {
    const int64_t task = thread_number() >> team.bits;
    const Share share = for_pieces ? share_of_piece(pattern, task) : share_of_row(pattern, task);
    const int across = 1 << team.column_bits;
    const int turns = 1 << (team.bits - team.column_bits);
    const int turn = static_cast<int>(threadIdx.x >> team.column_bits) & (turns - 1);
#pragma unroll 1
    for (int64_t left = int64_t{blockIdx.y} * across; left < width;
         left += int64_t{gridDim.y} * across) {
        const int64_t column = left + (threadIdx.x & (across - 1));
        const bool active = share.row >= 0 && column < width;
        typename Reducer::State state = reducer.start();
#pragma unroll 1
        for (int first = turn; active && first < share.end - share.begin; first += BATCH * turns) {
            fold_batch(reducer, pattern, share, first, turns, column, state);
        }
#pragma unroll 1
        for (int64_t i = share.first_piece + turn; active && i < share.end_piece;
             i += RUN * turns) {
            reducer.merge(state,
                          fold_run(reducer, pieces + column, width, i, turns, share.end_piece));
        }
#pragma unroll 1
        for (int bits = across; bits < across * turns; bits *= 2) {
            reducer.merge(state, shuffle_xor(state, bits));
        }
        if (active && turn == 0) {
            if (for_pieces) {
                pieces[task * width + column] = state;
            } else {
                reducer.finish(task, column, state);
            }
        }
    }
}

template <typename Reducer>
OpdockStatus reduce_rows(OpResource *res, const Pattern &pattern, int64_t width, Reducer reducer) {
    if (pattern.rows == 0 || width == 0) {
        return OPDOCK_OK;
    }
    /* The grid finishes 16 columns before it starts the next 16, which keeps more of the rows that
     * it gathers in the L2 cache. */
    const int column_bits = lane_bits(width, 4);
    const unsigned strips = opdock_blocks(width, 1 << column_bits);
    typename Reducer::State *pieces = nullptr;
    const auto launch = [&](int64_t tasks, int64_t entries, bool for_pieces) {
        const int turn_bits = lane_bits(entries / 4 / BATCH, 5 - column_bits);
        const Team team = {column_bits, column_bits + turn_bits};
        const dim3 grid(opdock_blocks(tasks, THREADS >> team.bits),
                        strips < UINT16_MAX ? strips : UINT16_MAX);
        return opdock_launch(res, reduce_rows_kernel<Reducer>, grid, THREADS, reducer, pattern,
                             width, team, pieces, for_pieces);
    };
    if (pattern.nnz > PIECE) {
        const int64_t count = (pattern.nnz - 1) / PIECE + 1;
        pieces = static_cast<decltype(pieces)>(res->alloc_gpu(res, width, count * sizeof *pieces));
        OPDOCK_TRY(pieces ? launch(count, PIECE, true) : OPDOCK_NO_MEMORY);
    }
    return launch(pattern.rows, 2 * pattern.nnz / pattern.rows, false);
}

/* Sums N neighbouring values of a row at once. Term gives a Pack for an entry and a column. */
template <typename T, int N, typename Term> struct Sum {
    using State = Pack<T, N>;

    Term term;
    State *out;
    int64_t packs; /* in a row */

    __device__ State start() const {
        return {};
    }

    __device__ void merge(State &into, const State &other) const {
        for (int k = 0; k < N; k++) {
            into.at[k] += other.at[k];
        }
    }

    __device__ void finish(int64_t row, int64_t column, const State &sum) const {
        out[row * packs + column] = sum;
    }
};

template <typename T, int N, typename Term>
OpdockStatus sum_rows(OpResource *res, const Pattern &pattern, int64_t packs, void *out,
                      Term term) {
    return reduce_rows(res, pattern, packs,
                       Sum<T, N, Term>{term, static_cast<Pack<T, N> *>(out), packs});
}

/* This is a Sum, or a mean, that a partial sum's overflow does not harm. One thread takes each
 * result that is not finite again, in double. exact(entry, j) is an entry's term for value j of a
 * row. */
template <typename T, int N, typename Term, typename Exact> struct MendedSum : Sum<T, N, Term> {
    Exact exact;
    Pattern pattern;
    bool mean;

    __device__ void finish(int64_t row, int64_t column, Pack<T, N> sum) const {
        const int64_t begin = pattern.indptr[row];
        const int64_t end = pattern.indptr[row + 1];
        const int64_t divisor = mean && end > begin ? end - begin : 1;
        bool finite = true;
        for (T &value : sum.at) {
            finite &= isfinite(value);
            value = mean ? value / static_cast<T>(divisor) : value;
        }
        this->out[row * this->packs + column] = sum;
#pragma unroll 1
        for (int k = 0; !finite && k < N; k++) {
            T &value = this->out[row * this->packs + column].at[k];
            if (!isfinite(value)) {
                value = static_cast<T>(shrunk_sum(row, column * N + k) / divisor / SHRINK);
            }
        }
    }

    __device__ double shrunk_sum(int64_t row, int64_t j) const {
        double total = 0;
#pragma unroll 1
        for (int64_t p = pattern.indptr[row]; p < pattern.indptr[row + 1] && !isnan(total); p++) {
            total += exact(Entry{row, pattern.indices[p], pattern.slots[p]}, j) * SHRINK;
        }
        return total;
    }
};

template <typename T, int N, typename Term, typename Exact>
OpdockStatus sum_rows_mended(OpResource *res, const Pattern &pattern, int64_t packs, void *out,
                             bool mean, Term term, Exact exact) {
    return reduce_rows(res, pattern, packs,
                       MendedSum<T, N, Term, Exact>{
                           {term, static_cast<Pack<T, N> *>(out), packs}, exact, pattern, mean});
}

/* ---- Sums of equal length ------------------------------------------------------------------ */

template <typename T, typename Term, typename Finish>
__global__ void sum_each_kernel(int64_t count, int64_t length, int bits, Term term, Finish finish) {
    const int64_t i = thread_number() >> bits;
    const int lanes = 1 << bits;
    const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
    T sum = 0;
#pragma unroll 2
    for (int64_t k = lane; i < count && k < length; k += lanes) {
        sum += term(i, k);
    }
#pragma unroll 1
    for (int flip = 1; flip < lanes; flip *= 2) {
        sum += __shfl_xor_sync(ALL_LANES, sum, flip);
    }
    if (i < count && lane == 0) {
        finish(i, sum);
    }
}

/* Calls finish(i, the sum of term(i, k) over k below `length`) for each i below `count`. Both are
 * device lambdas. Up to a warp of neighbouring lanes share each sum, with neighbouring k. */
template <typename T, typename Term, typename Finish>
OpdockStatus sum_each(OpResource *res, int64_t count, int64_t length, Term term, Finish finish) {
    const int bits = lane_bits(length / 2, 5);
    return opdock_launch(res, sum_each_kernel<T, Term, Finish>,
                         opdock_blocks(count, THREADS >> bits), THREADS, count, length, bits, term,
                         finish);
}

} // namespace gpu
