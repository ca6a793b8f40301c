#include "products.cuh"

#include "reduce.cuh"

namespace gpu {

template <typename T, int N>
static OpdockStatus sum_packs(OpResource *res, const Pattern &pattern, const Spmm &sum) {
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
        const T weight = weight_of(entry, column);
        Pack<T, N> pack = source[entry.index * packs + column];
        for (T &value : pack.at) {
            value *= weight;
        }
        return pack;
    };
    const auto exact = [=] __device__(const Entry &entry, int64_t j) {
        const double weight = weight_of(entry, j / N);
        return weight * source[entry.index * packs + j / N].at[j % N];
    };
    return sum_rows_mended<T, N>(res, pattern, packs, sum.out, sum.mean, term, exact);
}

template <typename T>
static OpdockStatus sum_values(OpResource *res, const Pattern &pattern, const Spmm &sum) {
    return fits_packs<T>(sum.width / sum.heads, sum.source, sum.out)
               ? sum_packs<T, WIDEST<T>>(res, pattern, sum)
               : sum_packs<T, 1>(res, pattern, sum);
}

OpdockStatus spmm(OpResource *res, const Pattern &pattern, const Spmm &sum) {
    return OPDOCK_FOR_FLOAT(sum.dtype, sum_values, res, pattern, sum);
}

/* This redoes a product that overflowed, perhaps only on the way. */
template <typename T>
static __device__ double dot_in_double(const Sddmm &dot, int64_t entry, int64_t head) {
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

template <typename T, int N> static OpdockStatus dot_packs(OpResource *res, Sddmm dot) {
    const int64_t packs = dot.width / N;
    const int64_t per_head = packs / dot.heads;
    const auto term = [=] __device__(int64_t i, int64_t k) {
        const int64_t entry = dot.heads == 1 ? i : i / dot.heads;
        const int64_t column = (i - entry * dot.heads) * per_head + k;
        const auto a =
            static_cast<const Pack<T, N> *>(dot.left)[dot.left_rows[entry] * packs + column];
        const auto b =
            static_cast<const Pack<T, N> *>(dot.right)[dot.right_rows[entry] * packs + column];
        T sum = 0;
        for (int j = 0; j < N; j++) {
            sum += a.at[j] * b.at[j];
        }
        return sum;
    };
    return sum_each<T>(
        res, dot.count * dot.heads, per_head, term, [=] __device__(int64_t i, T sum) {
            const int64_t entry = dot.heads == 1 ? i : i / dot.heads;
            if (!isfinite(sum)) {
                sum = static_cast<T>(dot_in_double<T>(dot, entry, i - entry * dot.heads));
            }
            static_cast<T *>(dot.out)[i + (dot.slots[entry] - entry) * dot.heads] = sum;
        });
}

template <typename T> static OpdockStatus dot_values(OpResource *res, const Sddmm &dot) {
    return fits_packs<T>(dot.width / dot.heads, dot.left, dot.right)
               ? dot_packs<T, WIDEST<T>>(res, dot)
               : dot_packs<T, 1>(res, dot);
}

OpdockStatus sddmm(OpResource *res, const Sddmm &dot) {
    return OPDOCK_FOR_FLOAT(dot.dtype, dot_values, res, dot);
}

} // namespace gpu
