#include "products.cuh"

#include "sums.cuh"

namespace gpu {

/* The term of a product with one head, whose indices and rows' sizes fit 32 bits. An entry's weight
 * is read once for the team, and its address takes one instruction. */
template <typename T, int N> struct Scaled {
    struct alignas(2 * sizeof(T)) Note {
        uint32_t index;
        T weight;
    };

    const T *weights;
    const Pack<T, N> *source;
    uint32_t row_bytes;

    __device__ Note note(Link link) const {
        return {static_cast<uint32_t>(link.index), weights ? weights[link.slot] : 1};
    }

    __device__ Pack<T, N> operator()(Note note, int64_t column) const {
        const char *top = reinterpret_cast<const char *>(source + column);
        return *reinterpret_cast<const Pack<T, N> *>(top + uint64_t{note.index} * row_bytes) *
               note.weight;
    }
};

template <typename T, int N>
static OpdockStatus sum_packs(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                              const RowSum &sum) {
    const auto *weights = static_cast<const T *>(sum.weights);
    const auto *source = static_cast<const Pack<T, N> *>(sum.source);
    const int64_t packs = sum.width / N;
    const int64_t heads = sum.heads;
    const auto per_head = static_cast<uint32_t>(packs / heads);
    const auto weight_of = [=] __device__(const Entry &entry, int64_t column) -> T {
        const uint32_t head = heads == 1 ? 0 : static_cast<uint32_t>(column) / per_head;
        return weights ? weights[entry.slot * heads + head] : 1;
    };
    const auto term = [=] __device__(const Entry &entry, int64_t column) {
        return source[entry.index * packs + column] * weight_of(entry, column);
    };
    const auto exact = [=] __device__(const Entry &entry, int64_t j) {
        const double weight = weight_of(entry, j / N);
        return weight * source[entry.index * packs + j / N].at[j % N];
    };
    const uint64_t row_bytes = sum.width * sizeof(T);
    if (heads > 1 || pattern.columns > UINT32_MAX || row_bytes > UINT32_MAX) {
        return sum_rows_mended<T, N>(res, owner, pattern, packs, sum.out, sum.mean, term, exact);
    }
    const Scaled<T, N> scaled = {weights, source, static_cast<uint32_t>(row_bytes)};
    if constexpr (N == 1) {
        if (packs > 8) {
            return sum_rows_mended<T, N, 4>(res, owner, pattern, packs, sum.out, sum.mean, scaled,
                                            exact);
        }
    }
    return sum_rows_mended<T, N>(res, owner, pattern, packs, sum.out, sum.mean, scaled, exact);
}

template <typename T>
static OpdockStatus sum_values(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                               const RowSum &sum) {
    return fits_packs<T>(sum.width / sum.heads, sum.source, sum.out)
               ? sum_packs<T, WIDEST<T>>(res, owner, pattern, sum)
               : sum_packs<T, 1>(res, owner, pattern, sum);
}

OpdockStatus row_sum(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                     const RowSum &sum) {
    return OPDOCK_FOR_FLOAT(sum.dtype, sum_values, res, owner, pattern, sum);
}

/* For a product that overflowed, perhaps only on the way. */
template <typename T>
static __device__ double dot_in_double(const EntryDot &dot, int64_t entry, int64_t head) {
    const T *a = static_cast<const T *>(dot.left) + dot.left_rows[entry] * dot.width;
    const T *b = static_cast<const T *>(dot.right) + dot.right_rows[entry] * dot.width;
    const int64_t length = dot.width / dot.heads;
    double total = 0;
#pragma unroll 1
    for (int64_t j = head * length; j < (head + 1) * length; j++) {
        total += static_cast<double>(a[j]) * b[j] * SHRINK;
    }
    return total / SHRINK;
}

constexpr int DOTS = 4; /* the neighbouring entries that a team takes at once */

/* A team of 2^bits lanes takes one head of DOTS entries. Each head is `length` packs. */
template <typename T, int N>
static __global__ void __launch_bounds__(BLOCK)
    dot_entries(EntryDot dot, int64_t length, int bits) {
    const unsigned lanes = 1 << bits;
    const unsigned lane = threadIdx.x & (lanes - 1);
    const int64_t team = thread_number() >> bits;
    const int64_t head = dot.heads == 1 ? 0 : team % dot.heads;
    const int64_t first = (dot.heads == 1 ? team : team / dot.heads) * DOTS;
    T sums[DOTS] = {};
    if (first < dot.count) {
        unsigned offsets[DOTS];
        int64_t lefts[DOTS];
        int64_t rights[DOTS];
        for (int i = 0; i < DOTS; i++) {
            offsets[i] = first + i < dot.count ? i : 0;
        }
        dot.left_rows.gather(first, offsets, lefts);
        dot.right_rows.gather(first, offsets, rights);
        const int64_t packs = length * dot.heads;
        const auto *left = static_cast<const Pack<T, N> *>(dot.left) + head * length;
        const auto *right = static_cast<const Pack<T, N> *>(dot.right) + head * length;
#pragma unroll 1
        for (int64_t k = lane; k < length; k += lanes) {
            Pack<T, N> a[DOTS];
            Pack<T, N> b[DOTS];
            for (int i = 0; i < DOTS; i++) {
                a[i] = left[lefts[i] * packs + k];
                b[i] = right[rights[i] * packs + k];
            }
            for (int i = 0; i < DOTS; i++) {
                for (int j = 0; j < N; j++) {
                    sums[i] += a[i].at[j] * b[i].at[j];
                }
            }
        }
    }
#pragma unroll 1
    for (unsigned flip = 1; flip < lanes; flip *= 2) {
        for (T &sum : sums) {
            sum += __shfl_xor_sync(ALL_LANES, sum, flip);
        }
    }
#pragma unroll 1
    for (unsigned i = lane; i < DOTS && first + i < dot.count; i += lanes) {
        static_assert(DOTS == 4);
        /* sums[i] would move them out of registers. */
        const T sum = i & 2 ? (i & 1 ? sums[3] : sums[2]) : (i & 1 ? sums[1] : sums[0]);
        static_cast<T *>(dot.out)[dot.slots[first + i] * dot.heads + head] =
            isfinite(sum) ? sum : static_cast<T>(dot_in_double<T>(dot, first + i, head));
    }
}

template <typename T, int N> static OpdockStatus dot_packs(OpResource *res, const EntryDot &dot) {
    const int64_t length = dot.width / dot.heads / N;
    const int bits = lane_bits(length, 3);
    const int64_t teams = (dot.count + DOTS - 1) / DOTS * dot.heads;
    return opdock_launch(res, dot_entries<T, N>, opdock_blocks(teams, BLOCK >> bits), BLOCK, dot,
                         length, bits);
}

template <typename T> static OpdockStatus dot_values(OpResource *res, const EntryDot &dot) {
    return fits_packs<T>(dot.width / dot.heads, dot.left, dot.right)
               ? dot_packs<T, WIDEST<T>>(res, dot)
               : dot_packs<T, 1>(res, dot);
}

OpdockStatus entry_dot(OpResource *res, const EntryDot &dot) {
    return OPDOCK_FOR_FLOAT(dot.dtype, dot_values, res, dot);
}

} // namespace gpu
