/* These structs describe arrays in device memory, as values that a kernel or a lambda can take.
 * Integer width and element size are looked at when a kernel runs: that costs a GPU little, and
 * keeps the kernels few. */
#pragma once

#include <opdock/cuda.cuh>

namespace gpu {

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr unsigned THREADS = 256; /* in a block */

template <typename T> OpdockStatus scratch(OpResource *res, int64_t count, T **block) {
    *block = static_cast<T *>(res->alloc_gpu(res, count, sizeof(T)));
    return *block ? OPDOCK_OK : OPDOCK_NO_MEMORY;
}

inline OpdockStatus zero_bytes(OpResource *res, void *to, int64_t bytes) {
    return bytes == 0 ? OPDOCK_OK
                      : opdock_cuda_check(res, "clearing GPU memory",
                                          cudaMemsetAsync(to, 0, bytes, opdock_stream(res)));
}

inline OpdockStatus copy_bytes(OpResource *res, void *to, const void *from, int64_t bytes) {
    return bytes == 0 ? OPDOCK_OK
                      : opdock_cuda_check(res, "a copy on the GPU",
                                          cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                                          opdock_stream(res)));
}

__device__ inline int64_t thread_number() {
    return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

/* ---- Integers ------------------------------------------------------------------------------ */

/* This is an array of int32 or int64. With no data it reads as 0, 1, 2 and so on. */
struct Indices {
    void *data;
    OpdockDType dtype;

    __device__ int64_t operator[](int64_t i) const {
        return data ? opdock_index(data, dtype, i) : i;
    }

    /* Reads several at once: the branches come first, so the loads are in flight together. */
    template <int N> __device__ void gather(const int64_t (&at)[N], int64_t (&found)[N]) const {
        if (!data) {
            for (int k = 0; k < N; k++) {
                found[k] = at[k];
            }
        } else if (dtype == OPDOCK_INT32) {
            for (int k = 0; k < N; k++) {
                found[k] = static_cast<const int32_t *>(data)[at[k]];
            }
        } else {
            for (int k = 0; k < N; k++) {
                found[k] = static_cast<const int64_t *>(data)[at[k]];
            }
        }
    }

    __device__ void set(int64_t i, int64_t value) const {
        opdock_set_index(data, dtype, i, value);
    }

    /* Returns how many of the first `count`, which ascend, are below `value`. */
    __device__ int64_t count_below(int64_t value, int64_t count) const {
        int64_t low = 0;
        while (low < count) {
            const int64_t middle = low + (count - low) / 2;
            if ((*this)[middle] < value) {
                low = middle + 1;
            } else {
                count = middle;
            }
        }
        return low;
    }
};

/* Returns the values of an integer tensor. An optional input that was left out reads as 0, 1,
 * 2... */
inline Indices ids_of(const MXTensor *tensor) {
    return tensor ? Indices{tensor->data, tensor->dtype} : Indices{};
}

/* Returns the indices of a sparse tensor. A dense one, which stores every row, gives 0, 1, 2... */
inline Indices indices_of(const MXTensor *tensor) {
    const MXSparse *sparse = tensor->sparse;
    return sparse ? Indices{sparse->indices, sparse->index_dtype} : Indices{};
}

inline Indices indptr_of(const MXTensor *matrix) {
    return {matrix->sparse->indptr, matrix->sparse->index_dtype};
}

/* Sets to[i] = from[i] for each i below `count`. */
OpdockStatus copy_indices(OpResource *res, Indices to, Indices from, int64_t count);

/* ---- Values of any dtype ------------------------------------------------------------------- */

struct Values {
    void *data;
    int64_t size; /* of one value, in bytes */

    /* Sets this[i] = from[j] */
    __device__ void copy(int64_t i, const Values &from, int64_t j) const {
        if (size == 4) {
            copy_as<uint32_t>(i, from, j);
        } else if (size == 8) {
            copy_as<uint64_t>(i, from, j);
        } else {
#pragma unroll 1
            for (int64_t byte = 0; byte < size; byte++) {
                copy_as<uint8_t>(i * size + byte, from, j * size + byte);
            }
        }
    }

    template <typename T> __device__ void copy_as(int64_t i, const Values &from, int64_t j) const {
        static_cast<T *>(data)[i] = static_cast<const T *>(from.data)[j];
    }
};

inline Values values_of(const MXTensor *tensor) {
    return {tensor->data, OPDOCK_DTYPE_BYTES(tensor->dtype)};
}

inline OpdockStatus zero_values(OpResource *res, const MXTensor *tensor) {
    return zero_bytes(res, tensor->data, tensor->count * OPDOCK_DTYPE_BYTES(tensor->dtype));
}

/* Sets to[to_places[i]] = from[from_places[i]] for each i below `count`. */
OpdockStatus move_values(OpResource *res, Values to, Indices to_places, Values from,
                         Indices from_places, int64_t count);

/* Writes the transpose of a row-major matrix of `rows` x `columns`. */
OpdockStatus transpose_dense(OpResource *res, Values to, Values from, int64_t rows,
                             int64_t columns);

/* ---- Vector loads -------------------------------------------------------------------------- */

/* This is N neighbouring values, which one instruction loads or stores. */
template <typename T, int N> struct alignas(N * sizeof(T)) Pack { T at[N]; };

template <typename T> constexpr int WIDEST = 16 / sizeof(T);

/* Returns whether rows of `width` values in each of these arrays are whole, aligned Pack<T,
 * WIDEST<T>>. */
template <typename T, typename... Pointers> bool fits_packs(int64_t width, Pointers... arrays) {
    return width % WIDEST<T> == 0 && (reinterpret_cast<uintptr_t>(arrays) | ...) % 16 == 0;
}

} // namespace gpu
