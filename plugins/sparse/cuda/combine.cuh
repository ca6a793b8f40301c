/* These are the weighted sums of sparse/algorithms/combine.h, on a GPU. */
#pragma once

#include "common/cuda/arrays.cuh"

template <typename T>
OpdockStatus combine_as(OpResource *res, double alpha, const void *a, double beta, const void *b,
                        const MXTensor *out) {
    T *result = static_cast<T *>(out->data);
    return opdock_for_each(res, out->count, [=] __device__(int64_t i) {
        const double first = alpha * static_cast<const T *>(a)[i];
        result[i] = static_cast<T>(b ? first + beta * static_cast<const T *>(b)[i] : first);
    });
}

inline OpdockStatus combine_values(OpResource *res, double alpha, const void *a, double beta,
                                   const void *b, const MXTensor *out) {
    return OPDOCK_FOR_FLOAT(out->dtype, combine_as, res, alpha, a, beta, b, out);
}

inline OpdockStatus scale_values(OpResource *res, double alpha, const MXTensor *out) {
    return !out || alpha == 1 ? OPDOCK_OK : combine_values(res, alpha, out->data, 0, nullptr, out);
}
