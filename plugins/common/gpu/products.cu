#include "products.cuh"

#include "reduce.cuh"

namespace gpu {

template <typename T, int N>
static OpdockStatus sum_packs(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    const auto *weights = static_cast<const T *>(sum.weights);
    const auto *source = static_cast<const Pack<T, N> *>(sum.source);
    const int64_t packs = sum.width / N;
    const int64_t heads = sum.heads;
    const auto per_head = static_cast<uint32_t>(packs / heads);
    return sum_rows<T, N>(
        res, pattern, packs, sum.out, [=] __device__(const Entry &entry, int64_t column) {
            const uint32_t head = heads == 1 ? 0 : static_cast<uint32_t>(column) / per_head;
            const T weight = weights ? weights[entry.slot * heads + head] : 1;
            Pack<T, N> pack = source[entry.index * packs + column];
            for (T &value : pack.at) {
                value *= weight;
            }
            return pack;
        });
}

template <typename T>
static OpdockStatus sum_values(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    return fits_packs<T>(sum.width / sum.heads, sum.source, sum.out)
               ? sum_packs<T, WIDEST<T>>(res, pattern, sum)
               : sum_packs<T, 1>(res, pattern, sum);
}

OpdockStatus row_sum(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    return OPDOCK_FOR_FLOAT(sum.dtype, sum_values, res, pattern, sum);
}

template <typename T, int N> static OpdockStatus dot_packs(OpResource *res, EntryDot dot) {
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
            static_cast<T *>(dot.out)[i + (dot.slots[entry] - entry) * dot.heads] = sum;
        });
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
