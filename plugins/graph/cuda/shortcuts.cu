/* These kernels do the commonest calls on a GPU, in their own dtype and with vector loads. */
#include "common/cuda/products.cuh"
#include "edges.cuh"

namespace {

/* ---- Products ------------------------------------------------------------------------------ */

/* Sets to = from, with each destination's row divided by the number of its edges. */
OpdockStatus divide_by_degree(OpResource *res, const Messages &messages, Walk by_destination,
                              const void *from, void *to) {
    const int64_t width = messages.columns;
    const OpdockDType dtype = messages.dtype;
    return opdock_for_each(res, messages.sides[OUT].rows * width, [=] __device__(int64_t i) {
        const int64_t degree = group_size(&by_destination, i / width);
        set_real(to, dtype, i, real_at(from, dtype, i) / (degree ? degree : 1));
    });
}

OpdockStatus spmm_or_sddmm(OpResource *res, const Fold *fold, SparseProduct product) {
    const Messages &messages = fold->messages;
    const bool mean = messages.reducer == REDUCE_MEAN;
    if (mean && fold->kind == FOLD_GRADIENT) {
        void *of_sum = res->alloc_gpu(res, messages.sides[OUT].rows * messages.columns,
                                      OPDOCK_DTYPE_BYTES(messages.dtype));
        OPDOCK_TRY(of_sum ? divide_by_degree(res, messages, fold->by_output,
                                             product.factors[TARGET_DST], of_sum)
                          : OPDOCK_NO_MEMORY);
        product.factors[TARGET_DST] = of_sum;
    }
    if (product.result == TARGET_EDGE) {
        StoredEdges edges;
        OPDOCK_TRY(stored_edges(res, messages.graph, &edges));
        return gpu::sddmm(res,
                          {messages.dtype, messages.columns, edges.count,
                           product.factors[TARGET_SRC], edges.sources, product.factors[TARGET_DST],
                           edges.destinations, fold->result, edges.ids, product.heads});
    }
    return gpu::spmm(res, gpu_pattern(fold->walk.pattern),
                     {messages.dtype, messages.columns, product.factors[TARGET_EDGE],
                      product.factors[opposite(product.result)], fold->result, product.heads,
                      mean && fold->kind == FOLD_OUTPUT});
}

/* ---- Extremes ------------------------------------------------------------------------------ */

template <typename T> using Reals = gpu::Pack<T, gpu::WIDEST<T>>;
template <typename T> using Edges = gpu::Pack<int32_t, gpu::WIDEST<T>>;

template <typename Pack, typename Value> __device__ Pack filled(Value value) {
    Pack pack;
    for (auto &each : pack.at) {
        each = value;
    }
    return pack;
}

template <typename T> struct FindExtremes {
    using State = Reals<T>;

    const State *data;
    State *out;
    int64_t packs; /* in a row */
    gpu::Indices starts;
    bool is_max;
    T empty;

    __device__ State start() const {
        return filled<State>(is_max ? -INFINITY : INFINITY);
    }

    __device__ State term(const gpu::Entry &entry, int64_t column) const {
        return data[entry.index * packs + column];
    }

    __device__ void merge(State &into, const State &other) const {
        for (int k = 0; k < gpu::WIDEST<T>; k++) {
            const T x = other.at[k];
            into.at[k] = (is_max ? x > into.at[k] : x < into.at[k]) || isnan(x) ? x : into.at[k];
        }
    }

    __device__ void finish(int64_t row, int64_t column, const State &best) const {
        out[row * packs + column] = starts[row] == starts[row + 1] ? filled<State>(empty) : best;
    }
};

/* This finds the lowest edge that attains each extreme. */
template <typename T> struct FindWinners {
    using State = Edges<T>;

    const Reals<T> *data;
    const Reals<T> *extremes;
    State *winners;
    int64_t packs;

    __device__ State start() const {
        return filled<State>(INT32_MAX);
    }

    __device__ State term(const gpu::Entry &entry, int64_t column) const {
        const Reals<T> x = data[entry.index * packs + column];
        const Reals<T> best = extremes[entry.row * packs + column];
        State edges;
        for (int k = 0; k < gpu::WIDEST<T>; k++) {
            const bool attains = x.at[k] == best.at[k] || x.at[k] != x.at[k];
            edges.at[k] = attains ? static_cast<int32_t>(entry.slot) : INT32_MAX;
        }
        return edges;
    }

    __device__ void merge(State &into, const State &other) const {
        for (int k = 0; k < gpu::WIDEST<T>; k++) {
            into.at[k] = other.at[k] < into.at[k] ? other.at[k] : into.at[k];
        }
    }

    __device__ void finish(int64_t row, int64_t column, const State &edges) const {
        winners[row * packs + column] = edges;
    }
};

/* Backward walks the reverse graph, where each edge takes the gradients that it won. */
template <typename T>
OpdockStatus copy_extremes(OpResource *res, const Fold *fold, const void *output, bool *done) {
    const Messages &messages = fold->messages;
    const auto *data = static_cast<const Reals<T> *>(messages.sides[LHS].data);
    const auto *dy = static_cast<const Reals<T> *>(messages.sides[OUT].data);
    const gpu::Pattern walk = gpu_pattern(fold->walk.pattern);
    const int64_t packs = messages.columns / gpu::WIDEST<T>;
    *done = gpu::fits_packs<T>(messages.columns, data, dy, output, fold->result);
    if (!*done) {
        return OPDOCK_OK;
    }
    if (fold->kind == FOLD_OUTPUT) {
        return gpu::reduce_rows(res, walk, packs,
                                FindExtremes<T>{data, static_cast<Reals<T> *>(fold->result), packs,
                                                walk.indptr, messages.reducer == REDUCE_MAX,
                                                static_cast<T>(messages.empty)});
    }
    Edges<T> *winners;
    OPDOCK_TRY(gpu::scratch(res, messages.sides[OUT].rows * packs, &winners));
    OPDOCK_TRY(gpu::reduce_rows(
        res, gpu_pattern(fold->by_output.pattern), packs,
        FindWinners<T>{data, static_cast<const Reals<T> *>(output), winners, packs}));
    constexpr int N = gpu::WIDEST<T>;
    const auto term = [=] __device__(const gpu::Entry &entry, int64_t column) {
        const Edges<T> edges = winners[entry.index * packs + column];
        Reals<T> won = dy[entry.index * packs + column];
        for (int k = 0; k < N; k++) {
            won.at[k] = edges.at[k] == entry.slot ? won.at[k] : 0;
        }
        return won;
    };
    const auto exact = [=] __device__(const gpu::Entry &entry, int64_t j) -> double {
        const int64_t pack = entry.index * packs + j / N;
        return winners[pack].at[j % N] == entry.slot ? dy[pack].at[j % N] : 0;
    };
    return gpu::sum_rows_mended<T, N>(res, walk, packs, fold->result, false, term, exact);
}

} // namespace

OpdockStatus shortcut_on_cuda(OpResource *res, const Fold *fold, const void *output, bool *done) {
    SparseProduct product;
    if (fold->messages.columns <= INT32_MAX && is_spmm_or_sddmm(fold, &product)) {
        *done = true;
        return spmm_or_sddmm(res, fold, product);
    }
    return copies_extremes(&fold->messages)
               ? OPDOCK_FOR_FLOAT(fold->messages.dtype, copy_extremes, res, fold, output, done)
               : OPDOCK_OK;
}
