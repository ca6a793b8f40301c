/* A plugin that uses each view and service of <opdock/plugin.hpp>. */
#include <opdock/plugin.hpp>

using namespace opdock;

static_assert(std::is_same_v<Accumulator<float16>, Accumulator<bfloat16>>);

/* y = a x + shift, through scratch. */
template <class T>
static void multiply(Host host, Csr<const T> a, Strided<const T, 1> x, Optional<double> shift,
                     Dense<T, 1> y) {
    const Dense<T, 1> sums = host.scratch<T>(host.workers());
    host.parallel_for(a.lines(), 1, [=](int64_t row, int64_t, int32_t worker) {
        sums(worker) = shift.value_or(0);
        for (int64_t k = a.indptr[row]; k < a.indptr[row + 1]; k++) {
            sums(worker) += a.values[k] * x(a.indices[k]);
        }
        y(row) = sums(worker);
    });
}
OPDOCK_FUNCTIONS("multiply(a: csr T[m,n], x: T[n] strided, shift: float optional) -> y: T[m];"
                 "T: float64",
                 multiply<T>);

/* Gives the edges' numbers as one stored row. */
static void numbers(Graph graph, Unsized<RowSparse<double>> y) {
    if (graph.nnz() == 0) {
        throw std::invalid_argument("it has no edges");
    }
    const RowSparse<double, int64_t> rows = y.allocate(1);
    const Dense<double, any_rank> row = rows.values.row(0);
    rows.indices[0] = 1;
    for (int64_t k = 0; k < row.size(); k++) {
        row[k] = static_cast<double>(graph.edge(k));
    }
}
OPDOCK_FUNCTIONS("numbers(g: graph[m,n]{z}) -> y: row_sparse float64[2,z]", numbers);

OPDOCK_DEFINE_PLUGIN("functions", "1.0.0", "Is written in C++.");
