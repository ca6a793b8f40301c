// An MXNet extension library with one correct operator of each kind.
#include <algorithm>

#include "extension.h"

MXReturnValue initialize(int version) {
    static int calls = 0;
    return require(version >= 10700 && ++calls == 1, "needs MXNet 1.7, and one initialize()");
}

// ---- gemm(a, b): dense, with scratch and backward ----------------------------------------------

static MXReturnValue gemm_shape(const Attrs &, Shapes *in, Shapes *out) {
    const auto &a = in->at(0), &b = in->at(1);
    if (!require(a.size() == 2 && b.size() == 2 && a[1] == b[0], "needs (m,k) and (k,n)")) {
        return MX_FAIL;
    }
    out->at(0) = {a[0], b[1]};
    return MX_SUCCESS;
}

static void multiply(const float *a, const float *b, float *c, int64_t m, int64_t k, int64_t n) {
    std::fill_n(c, m * n, 0);
    for (int64_t i = 0; i < m * k; i++) {
        float *to = c + i / k * n;
        const float *from = b + i % k * n;
        for (int64_t j = 0; j < n; j++) {
            to[j] += a[i] * from[j];
        }
    }
}

static const float *transposed(const float *x, int64_t m, int64_t n, float *result) {
    for (int64_t i = 0; i < m * n; i++) {
        result[i % n * m + i / n] = x[i];
    }
    return result;
}

static MXReturnValue gemm(KERNEL_PARAMETERS) {
    multiply(floats(in, 0), floats(in, 1), floats(out, 0), in->at(0).shape[0], in->at(0).shape[1],
             in->at(1).shape[1]);
    return MX_SUCCESS;
}

static MXReturnValue gemm_backward(KERNEL_PARAMETERS) {
    const int64_t m = in->at(1).shape[0], k = in->at(1).shape[1], n = in->at(2).shape[1];
    float *room = static_cast<float *>(res.alloc_cpu(std::max(m, n) * k * sizeof(float)));
    multiply(floats(in, 0), transposed(floats(in, 2), k, n, room), floats(out, 0), m, n, k);
    multiply(transposed(floats(in, 1), m, k, room), floats(in, 0), floats(out, 1), k, m, n);
    return MX_SUCCESS;
}

REGISTER_OP(gemm)
    .setParseAttrs(arity<2, 1>)
    .setInferShape(gemm_shape)
    .setInferType(all_float32)
    .setForward(gemm, "cpu")
    .setBackward(gemm_backward, "cpu");

// ---- largest(x...; count): any number of inputs, and an int32 output that says which -----------

static MXReturnValue largest_arity(const Attrs &attrs, int *in, int *out) {
    *in = std::stoi(attr(attrs, "count", "2"));
    *out = 2;
    return require(*in > 0, "count must be positive");
}

static MXReturnValue largest_types(const Attrs &attrs, Codes *in, Codes *out) {
    const MXReturnValue result = all_float32(attrs, in, out);
    out->at(1) = kInt32;
    return result;
}

static MXReturnValue largest(KERNEL_PARAMETERS) {
    for (int64_t i = 0; i < out->at(0).size(); i++) {
        size_t best = 0;
        for (size_t j = 1; j < in->size(); j++) {
            best = floats(in, j)[i] > floats(in, best)[i] ? j : best;
        }
        floats(out, 0)[i] = floats(in, best)[i];
        out->at(1).data<int32_t>()[i] = best;
    }
    return MX_SUCCESS;
}

static MXReturnValue largest_backward(KERNEL_PARAMETERS) {
    for (size_t j = 0; j < out->size(); j++) {
        for (int64_t i = 0; i < out->at(j).size(); i++) {
            floats(out, j)[i] = in->back().data<int32_t>()[i] == int(j) ? floats(in, 0)[i] : 0;
        }
    }
    return require(in->size() == out->size() + 4, "backward's lists are wrong");
}

REGISTER_OP(largest)
    .setParseAttrs(largest_arity)
    .setInferShape(same_shape)
    .setInferType(largest_types)
    .setForward(largest, "cpu")
    .setBackward(largest_backward, "cpu");

// ---- dtype_code(x): fills a tensor of any dtype with the code that it came with ----------------

static MXReturnValue same_type(const Attrs &, Codes *in, Codes *out) {
    out->at(0) = in->at(0);
    return MX_SUCCESS;
}

static MXReturnValue dtype_code(KERNEL_PARAMETERS) {
    MXTensor &result = out->at(0);
    memset(result.data_ptr, in->at(0).dtype, result.size() * result.dltensor.dtype.bits / 8);
    return MX_SUCCESS;
}

ELEMENTWISE(dtype_code, 1).setInferType(same_type).setForward(dtype_code, "cpu");

// ---- square_any(x; stype, grad_stype): from any storage type to any other ----------------------

// Through a dense copy, which keeps this short.
static std::vector<float> read(MXTensor &tensor) {
    if (tensor.stype == kDefaultStorage) {
        return {tensor.data<float>(), tensor.data<float>() + tensor.size()};
    }
    std::vector<float> dense(tensor.size());
    const MXSparse &sparse = *tensor.data<MXSparse>();
    const int64_t width = tensor.shape[1];
    for (int64_t p = 0, row = 0; p < sparse.data_len; p++) {
        while (tensor.stype == kCSRStorage && p >= sparse.indptr[row + 1]) {
            row++;
        }
        dense.at(tensor.stype == kCSRStorage ? row * width + sparse.indices[p]
                                             : sparse.indices[p / width] * width + p % width) =
            static_cast<float *>(sparse.data)[p];
    }
    return dense;
}

static void write(const std::vector<float> &dense, MXTensor &tensor, const OpResource &res) {
    if (tensor.stype == kDefaultStorage) {
        std::copy(dense.begin(), dense.end(), tensor.data<float>());
        return;
    }
    const auto is_stored = [](float value) { return value != 0; };
    if (std::none_of(dense.begin(), dense.end(), is_stored)) {
        return; // a result that is never sized is zero
    }
    MXSparse &sparse = *tensor.data<MXSparse>();
    const bool csr = tensor.stype == kCSRStorage;
    const int64_t rows = tensor.shape[0], width = tensor.shape[1], run = csr ? 1 : width;
    res.alloc_sparse(&sparse, 0, dense.size() / run, csr ? rows + 1 : 0);
    int64_t count = 0;
    for (int64_t row = 0; row <= rows; row++) {
        if (csr) {
            sparse.indptr[row] = count;
        }
        for (int64_t column = 0; row < rows && column < width; column += run) {
            const float *first = &dense[row * width + column];
            if (std::any_of(first, first + run, is_stored)) {
                std::copy_n(first, run, static_cast<float *>(sparse.data) + count * run);
                sparse.indices[count++] = csr ? column : row;
            }
        }
    }
    res.alloc_sparse(&sparse, 0, count, csr ? rows + 1 : 0);
}

static MXReturnValue square_shape(const Attrs &attrs, Shapes *in, Shapes *out) {
    same_shape(attrs, in, out);
    return require(in->at(0).size() == 2, "needs a matrix");
}

static MXReturnValue square_stypes(const Attrs &attrs, Codes *in, Codes *out) {
    const int own = in->at(in->size() == 1 ? 0 : 1);
    const std::string name = attr(attrs, in->size() == 1 ? "stype" : "grad_stype", "");
    out->at(0) = name == "dense" ? 0 : name == "row_sparse" ? 1 : name == "csr" ? 2 : own;
    return MX_SUCCESS;
}

static MXReturnValue square(KERNEL_PARAMETERS) {
    std::vector<float> values = read(in->at(0));
    for (float &value : values) {
        value *= value;
    }
    write(values, out->at(0), res);
    return MX_SUCCESS;
}

static MXReturnValue square_backward(KERNEL_PARAMETERS) {
    std::vector<float> values = read(in->at(0));
    const std::vector<float> x = read(in->at(1));
    for (size_t i = 0; i < x.size(); i++) {
        values[i] *= 2 * x[i];
    }
    write(values, out->at(0), res);
    return MX_SUCCESS;
}

ELEMENTWISE(square_any, 1)
    .setInferShape(square_shape)
    .setInferSType(square_stypes)
    .setForward(square, "cpu")
    .setBackward(square_backward, "cpu");

// ---- running_sum(x) and cube(x): stateful, without and with backward ---------------------------

static int live_states = 0;

struct RunningSum : CustomStatefulOp {
    explicit RunningSum(size_t size) : sums(size) {
        live_states++;
    }

    ~RunningSum() {
        live_states--;
    }

    MXReturnValue Forward(Tensors *in, Tensors *out, const OpResource &) override {
        if (MX_LIBRARY_VERSION == 7) {
            sums.resize(in->at(0).size());
        }
        for (int64_t i = 0; i < in->at(0).size(); i++) {
            floats(out, 0)[i] = sums.at(i) += floats(in, 0)[i];
        }
        return MX_SUCCESS;
    }

    std::vector<float> sums;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): MXNet fixes the signature
static MXReturnValue create_running_sum(STATE_PARAMETERS) {
    size_t size = 1;
#if MX_LIBRARY_VERSION > 7
    for (const unsigned each : shapes[0]) {
        size *= each;
    }
#endif
    *state = new RunningSum(size);
    return MX_SUCCESS;
}

static MXReturnValue count_live_states(KERNEL_PARAMETERS) {
    std::fill_n(floats(out, 0), out->at(0).size(), live_states);
    return MX_SUCCESS;
}

// The stateless forward is hidden by the stateful one.
ELEMENTWISE(running_sum, 1)
    .setForward(count_live_states, "cpu")
    .setCreateOpState(create_running_sum, "cpu");

ELEMENTWISE(count_live_states, 1).setForward(count_live_states, "cpu");

struct Cube : CustomStatefulOp {
    MXReturnValue Forward(Tensors *in, Tensors *out, const OpResource &) override {
        squares = read(in->at(0));
        for (size_t i = 0; i < squares.size(); i++) {
            squares[i] *= squares[i];
            floats(out, 0)[i] = squares[i] * floats(in, 0)[i];
        }
        return MX_SUCCESS;
    }

    MXReturnValue Backward(Tensors *in, Tensors *out, const OpResource &) override {
        for (size_t i = 0; i < squares.size(); i++) {
            floats(out, 0)[i] = 3 * squares[i] * floats(in, 0)[i];
        }
        return MX_SUCCESS;
    }

    std::vector<float> squares;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): MXNet fixes the signature
static MXReturnValue create_cube(STATE_PARAMETERS) {
    *state = new Cube;
    return MX_SUCCESS;
}

ELEMENTWISE(cube, 1).setCreateOpState(create_cube, "cpu");

// ---- jitter(x; states): x times a draw, from each of that many random states in turn -----------

// Backward finds the output's gradient first in its list, so it is the same function.
static MXReturnValue jitter(KERNEL_PARAMETERS) {
    const int states = std::stoi(attr(attrs, "states", "1"));
    for (int64_t i = 0; i < in->at(0).size(); i++) {
        const float draw = states ? res.get_cpu_rand_states()[i % states]() >> 8 : 1 << 24;
        floats(out, 0)[i] = floats(in, 0)[i] * (draw / (1 << 24));
    }
    return MX_SUCCESS;
}

ELEMENTWISE(jitter, 1).setForward(jitter, "cpu").setBackward(jitter, "cpu");

// The same, with a state, which keeps the adapter from running a forward twice.
struct Jitter : CustomStatefulOp {
    explicit Jitter(Attrs given) : attrs(std::move(given)) {}

    MXReturnValue Forward(Tensors *in, Tensors *out, const OpResource &res) override {
        return jitter(attrs, in, out, res);
    }

    MXReturnValue Backward(Tensors *in, Tensors *out, const OpResource &res) override {
        return jitter(attrs, in, out, res);
    }

    Attrs attrs;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): MXNet fixes the signature
static MXReturnValue create_jitter(STATE_PARAMETERS) {
    *state = new Jitter(attrs);
    return MX_SUCCESS;
}

ELEMENTWISE(stateful_jitter, 1).setCreateOpState(create_jitter, "cpu");

// ---- add_into(a, b; into): adds one input to the other in place, and returns the old values ----

static MXReturnValue add_into_mutates(const Attrs &attrs, Codes *places) {
    places->push_back(std::stoi(attr(attrs, "into", "0")));
    return MX_SUCCESS;
}

static MXReturnValue add_into(KERNEL_PARAMETERS) {
    const int into = std::stoi(attr(attrs, "into", "0"));
    for (int64_t i = 0; i < in->at(0).size(); i++) {
        floats(out, 0)[i] = floats(in, into)[i];
        floats(in, into)[i] += floats(in, 1 - into)[i];
    }
    return MX_SUCCESS;
}

ELEMENTWISE(add_into, 2).setMutateInputs(add_into_mutates).setForward(add_into, "cpu");
