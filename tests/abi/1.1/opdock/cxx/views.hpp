/* Typed views of a call's tensors. This is a part of <opdock/plugin.hpp>.
 *
 * A view owns nothing, is cheap to copy, and lasts until the function that got it returns. Its
 * element type is const if it is only read, and void if it has no values. Indices are not checked;
 * `opdock check` finds those that stray. */
#ifndef OPDOCK_CXX_VIEWS_HPP
#define OPDOCK_CXX_VIEWS_HPP

#include <stdexcept>

#include <opdock/cxx/elements.hpp>

namespace opdock {

/* This is the rank of a view that takes tensors of every rank. */
constexpr int any_rank = -1;

namespace detail {

[[noreturn]] __attribute__((cold, noinline)) inline void misused(const char *message) {
    throw std::logic_error(message);
}

template <class... Numbers> constexpr bool are_integers = (std::is_integral_v<Numbers> && ...);

template <class T> T *values_of(const MXTensor &tensor) {
    if constexpr (!std::is_void_v<T>) {
        if (tensor.dtype != dtype_of<T>()) {
            misused("a view's element type is not the dtype of its tensor");
        }
        if (!tensor.data && tensor.count != 0) {
            misused("a view with an element type was made of a tensor without values");
        }
    }
    return static_cast<T *>(tensor.data);
}

template <int Rank> class Shape {
    static_assert(Rank >= any_rank && Rank <= OPDOCK_MAX_RANK, "opdock: no tensor has this rank");

  public:
    int rank() const {
        return Rank == any_rank ? rank_ : Rank;
    }

    /* A negative axis counts from the last. */
    int64_t shape(int axis) const {
        return shape_[place_of(axis)];
    }

  protected:
    static constexpr int room = Rank == any_rank ? OPDOCK_MAX_RANK : Rank + (Rank == 0);
    static constexpr int row_rank = Rank <= 0 ? any_rank : Rank - 1;

    Shape(const int64_t *shape, int rank) : rank_(rank) {
        if (rank != this->rank()) {
            misused("a view's rank is not that of its tensor");
        }
        for (int d = 0; d < this->rank(); d++) {
            shape_[d] = shape[d];
        }
    }

    int place_of(int axis) const {
        if (axis < -rank() || axis >= rank()) {
            misused("a view was asked for an axis that it does not have");
        }
        return axis < 0 ? axis + rank() : axis;
    }

    int64_t product(int begin, int end) const {
        uint64_t size = 1; /* The other sizes of an empty tensor may overflow. */
        for (int d = begin; d < end; d++) {
            size *= static_cast<uint64_t>(shape_[d]);
        }
        return static_cast<int64_t>(size);
    }

    int64_t shape_[room] = {};

  private:
    int rank_;
};

} // namespace detail

/* This views a dense tensor whose values are compact and row-major. */
template <class T, int Rank = any_rank> class Dense : public detail::Shape<Rank> {
  public:
    Dense(T *data, const int64_t *shape, int rank)
        : detail::Shape<Rank>(shape, rank), data_(data) {}

    explicit Dense(const MXTensor &tensor)
        : Dense(detail::values_of<T>(tensor), tensor.shape, tensor.ndim) {
        if (tensor.stype != OPDOCK_DENSE || (!std::is_void_v<T> && tensor.strides)) {
            detail::misused("a Dense view was made of a sparse or strided tensor");
        }
    }

    /* A view converts to one that is const, or has any rank. */
    template <class U, int R,
              class = std::enable_if_t<(std::is_same_v<T, U> || std::is_same_v<T, const U>)&&(
                  Rank == R || Rank == any_rank)>>
    Dense(const Dense<U, R> &other) : Dense(other.data_, other.shape_, other.rank()) {}

    int64_t size() const {
        return this->product(0, this->rank());
    }

    T *data() const {
        return data_;
    }

    T *begin() const {
        return data_;
    }

    T *end() const {
        return data_ + size();
    }

    /* x[k] counts all the elements in row-major order. */
    auto &operator[](int64_t k) const {
        return data_[k];
    }

    template <class... Index> auto &operator()(Index... index) const {
        static_assert(int{sizeof...(Index)} == Rank && detail::are_integers<Index...>,
                      "opdock: x(i, j, ...) needs a fixed rank, and an integer for each axis");
        int64_t k = 0;
        [[maybe_unused]] int d = 0;
        ((k = k * this->shape_[d++] + static_cast<int64_t>(index)), ...);
        return data_[k];
    }

    /* Returns the slice at place i of the first axis. */
    auto row(int64_t i) const {
        const int second = this->place_of(0) + 1;
        return Dense<T, Dense::row_rank>(data_ + i * this->product(second, this->rank()),
                                         this->shape_ + second, this->rank() - second);
    }

    /* Returns a matrix whose rows are the axes before `axis`, and whose columns are the rest. */
    Dense<T, 2> matrix(int axis) const {
        const int split = axis == this->rank() ? axis : this->place_of(axis);
        const int64_t sizes[] = {this->product(0, split), this->product(split, this->rank())};
        return {data_, sizes, 2};
    }

  private:
    template <class, int> friend class Dense;
    T *data_;
};

/* This views a dense tensor with any strides, which count elements and may be negative or 0. */
template <class T, int Rank = any_rank> class Strided : public detail::Shape<Rank> {
  public:
    Strided(T *data, const int64_t *shape, const int64_t *strides, int rank)
        : detail::Shape<Rank>(shape, rank), data_(data) {
        for (int d = 0; d < this->rank(); d++) {
            strides_[d] = strides[d];
        }
    }

    explicit Strided(const MXTensor &tensor)
        : detail::Shape<Rank>(tensor.shape, tensor.ndim), data_(detail::values_of<T>(tensor)) {
        if (tensor.stype != OPDOCK_DENSE) {
            detail::misused("a Strided view was made of a sparse tensor");
        }
        for (int d = 0; d < this->rank(); d++) {
            strides_[d] = opdock_stride(&tensor, d);
        }
    }

    int64_t size() const {
        return this->product(0, this->rank());
    }

    int64_t stride(int axis) const {
        return strides_[this->place_of(axis)];
    }

    T *data() const {
        return data_;
    }

    /* x[k] counts as that of a Dense view does, and costs a division for each later axis. */
    auto &operator[](int64_t k) const {
        int64_t offset = 0;
        for (int d = this->rank() - 1; d > 0; d--) {
            offset += k % this->shape_[d] * strides_[d];
            k /= this->shape_[d];
        }
        return data_[offset + k * strides_[0]];
    }

    template <class... Index> auto &operator()(Index... index) const {
        static_assert(int{sizeof...(Index)} == Rank && detail::are_integers<Index...>,
                      "opdock: x(i, j, ...) needs a fixed rank, and an integer for each axis");
        int64_t offset = 0;
        [[maybe_unused]] int d = 0;
        ((offset += strides_[d++] * static_cast<int64_t>(index)), ...);
        return data_[offset];
    }

    auto row(int64_t i) const {
        const int second = this->place_of(0) + 1;
        return Strided<T, Strided::row_rank>(data_ + i * strides_[0], this->shape_ + second,
                                             strides_ + second, this->rank() - second);
    }

  private:
    T *data_;
    int64_t strides_[Strided::room] = {};
};

namespace detail {

template <class T> Dense<T, 1> vector_of(void *data, int64_t size) {
    return {static_cast<T *>(data), &size, 1};
}

/* `Index` is const unless the view is of an output whose pattern the kernel is to write. */
template <class Index, int Rank> class Pattern : public Shape<Rank> {
  public:
    int64_t nnz() const {
        return indices.size();
    }

    const MXTensor &tensor() const {
        return *tensor_;
    }

    Dense<Index, 1> indices;

  protected:
    Pattern(const MXTensor &tensor, bool has_storage)
        : Shape<Rank>(tensor.shape, tensor.ndim), indices(indices_of(tensor, has_storage)),
          tensor_(&tensor) {}

  private:
    static Dense<Index, 1> indices_of(const MXTensor &tensor, bool has_storage) {
        if (!has_storage || !tensor.sparse || tensor.sparse->index_dtype != dtype_of<Index>()) {
            misused("a sparse view's storage type or index type is not that of its tensor");
        }
        return vector_of<Index>(tensor.sparse->indices, tensor.sparse->nnz);
    }

    const MXTensor *tensor_;
};

} // namespace detail

/* This views a csr or csc matrix. Line i, which is a row or else a column, has the positions from
 * indptr[i] up to indptr[i + 1] of `indices` and `values`. */
template <class T, class Index = const int64_t>
class Compressed : public detail::Pattern<Index, 2> {
  public:
    explicit Compressed(const MXTensor &tensor)
        : Compressed(tensor, tensor.stype == OPDOCK_CSR || tensor.stype == OPDOCK_CSC) {}

    bool by_rows() const {
        return this->tensor().stype == OPDOCK_CSR;
    }

    int64_t lines() const {
        return indptr.size() - 1;
    }

    Dense<Index, 1> indptr;
    Dense<T, 1> values;

  protected:
    Compressed(const MXTensor &tensor, bool has_storage)
        : detail::Pattern<Index, 2>(tensor, has_storage),
          indptr(
              detail::vector_of<Index>(tensor.sparse->indptr, this->shape(by_rows() ? 0 : 1) + 1)),
          values(detail::values_of<T>(tensor), &tensor.sparse->nnz, 1) {}
};

template <class T, class Index = const int64_t> struct Csr : Compressed<T, Index> {
    explicit Csr(const MXTensor &tensor)
        : Compressed<T, Index>(tensor, tensor.stype == OPDOCK_CSR) {}
};

template <class T, class Index = const int64_t> struct Csc : Compressed<T, Index> {
    explicit Csc(const MXTensor &tensor)
        : Compressed<T, Index>(tensor, tensor.stype == OPDOCK_CSC) {}
};

/* This views a graph, which has a row for each source and a column for each destination. */
struct Graph : Compressed<void> {
    explicit Graph(const MXTensor &tensor)
        : Compressed(tensor), edge_ids_(static_cast<const int64_t *>(tensor.sparse->edge_ids)) {}

    /* Returns the number of the edge at a position of `indices`. */
    int64_t edge(int64_t position) const {
        return edge_ids_ ? edge_ids_[position] : position;
    }

  private:
    const int64_t *edge_ids_;
};

/* This views a row_sparse tensor. Row k of `values` is row indices[k] of the tensor, flattened. */
template <class T, class Index = const int64_t>
struct RowSparse : detail::Pattern<Index, any_rank> {
    explicit RowSparse(const MXTensor &tensor)
        : detail::Pattern<Index, any_rank>(tensor, tensor.stype == OPDOCK_ROW_SPARSE),
          values(stored_rows()) {}

    Dense<T, 2> values;

  private:
    Dense<T, 2> stored_rows() const {
        const int64_t sizes[] = {this->nnz(), this->product(1, this->rank())};
        return {detail::values_of<T>(this->tensor()), sizes, 2};
    }
};

/* This holds a view or an attribute that a call may lack. Unlike std::optional, it fails the call
 * if it is dereferenced while empty. */
template <class Value> class Optional {
  public:
    Optional() : nothing_(), present_(false) {}
    Optional(const Value &value) : value_(value), present_(true) {}

    explicit operator bool() const {
        return present_;
    }

    const Value &operator*() const {
        if (!present_) {
            detail::misused("the kernel used an Optional that is empty in this call");
        }
        return value_;
    }

    const Value *operator->() const {
        return &**this;
    }

    Value value_or(const Value &other) const {
        return present_ ? value_ : other;
    }

  private:
    union {
        char nothing_;
        Value value_;
    };
    bool present_;
};

} // namespace opdock

#endif
