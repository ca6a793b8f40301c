#include "products.cuh"

#include "reduce.cuh"

namespace gpu {

template <typename T, int N> struct WeightedSum {
    using State = Pack<T, N>;

    const T *weights;
    const State *source;
    State *out;
    int64_t packs; /* in a row */

    __device__ State start() const {
        return {};
    }

    __device__ State term(const Entry &entry, int64_t column) const {
        const T weight = weights ? weights[entry.slot] : 1;
        State pack = source[entry.index * packs + column];
        for (T &value : pack.at) {
            value *= weight;
        }
        return pack;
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

template <typename T, int N>
static OpdockStatus sum_packs(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    const WeightedSum<T, N> reducer = {static_cast<const T *>(sum.weights),
                                       static_cast<const Pack<T, N> *>(sum.source),
                                       static_cast<Pack<T, N> *>(sum.out), sum.width / N};
    return reduce_rows(res, pattern, reducer.packs, reducer);
}

template <typename T>
static OpdockStatus sum_values(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    return fits_packs<T>(sum.width, sum.source, sum.out)
               ? sum_packs<T, WIDEST<T>>(res, pattern, sum)
               : sum_packs<T, 1>(res, pattern, sum);
}

OpdockStatus row_sum(OpResource *res, const Pattern &pattern, const RowSum &sum) {
    return OPDOCK_FOR_FLOAT(sum.dtype, sum_values, res, pattern, sum);
}

template <typename T, int N> static OpdockStatus dot_packs(OpResource *res, EntryDot dot) {
    const int64_t packs = dot.width / N;
    const auto term = [=] __device__(int64_t i, int64_t k) {
        const auto a = static_cast<const Pack<T, N> *>(dot.left)[dot.left_rows[i] * packs + k];
        const auto b = static_cast<const Pack<T, N> *>(dot.right)[dot.right_rows[i] * packs + k];
        T sum = 0;
        for (int j = 0; j < N; j++) {
            sum += a.at[j] * b.at[j];
        }
        return sum;
    };
    return sum_each<T>(res, dot.count, packs, term, [=] __device__(int64_t i, T sum) {
        static_cast<T *>(dot.out)[dot.slots[i]] = sum;
    });
}

template <typename T> static OpdockStatus dot_values(OpResource *res, const EntryDot &dot) {
    return fits_packs<T>(dot.width, dot.left, dot.right) ? dot_packs<T, WIDEST<T>>(res, dot)
                                                         : dot_packs<T, 1>(res, dot);
}

OpdockStatus entry_dot(OpResource *res, const EntryDot &dot) {
    return OPDOCK_FOR_FLOAT(dot.dtype, dot_values, res, dot);
}

} // namespace gpu
