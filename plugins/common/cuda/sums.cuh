/* Sums on a GPU, each in an order that depends only on sizes and the pattern. */
#ifndef OPDOCK_COMMON_CUDA_SUMS_CUH
#define OPDOCK_COMMON_CUDA_SUMS_CUH

#include "common/reals.h"
#include "reduce.cuh"

namespace gpu {

/* ---- Over the rows of a pattern ------------------------------------------------------------ */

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
OpdockStatus sum_rows(OpResource *res, const MXTensor *owner, const Pattern &pattern, int64_t packs,
                      void *out, Term term) {
    return reduce_rows(res, owner, pattern, packs,
                       Sum<T, N, Term>{term, static_cast<Pack<T, N> *>(out), packs});
}

/* A Sum, or a mean, that a partial sum's overflow does not harm: one thread takes each result that
 * is not finite again, in double. exact(entry, j) is an entry's term for value j of a row. */
template <typename T, int N, typename Term, typename Exact> struct MendedSum : Sum<T, N, Term> {
    Exact exact;
    Pattern pattern;
    bool mean;

    __device__ void finish(int64_t row, int64_t column, Pack<T, N> sum) const {
        int64_t divisor = 1;
        if (mean && pattern.indptr[row + 1] > pattern.indptr[row]) {
            divisor = pattern.indptr[row + 1] - pattern.indptr[row];
            for (T &value : sum.at) {
                value /= static_cast<T>(divisor);
            }
        }
        bool finite = true;
        for (const T value : sum.at) {
            finite &= isfinite(value);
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

template <typename T, int N, int K = 1, typename Term, typename Exact>
OpdockStatus sum_rows_mended(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                             int64_t packs, void *out, bool mean, Term term, Exact exact) {
    return reduce_rows<K>(res, owner, pattern, packs,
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

#endif
