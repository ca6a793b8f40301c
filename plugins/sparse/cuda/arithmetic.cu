/* What addmm and sampled_dot need on a GPU, besides product.cu. */
#include "common/cuda/products.cuh"

extern "C" {
#include "sparse/view/gpu.h"
}

namespace {

template <typename T>
OpdockStatus combine(OpResource *res, double alpha, const void *a, double beta, const void *b,
                     const MXTensor *out) {
    T *result = static_cast<T *>(out->data);
    return opdock_for_each(res, out->count, [=] __device__(int64_t i) {
        const double first = alpha * static_cast<const T *>(a)[i];
        result[i] = static_cast<T>(b ? first + beta * static_cast<const T *>(b)[i] : first);
    });
}

} // namespace

OpdockStatus combine_values_cuda(OpResource *res, double alpha, const void *a, double beta,
                                 const void *b, const MXTensor *out) {
    return OPDOCK_FOR_FLOAT(out->dtype, combine, res, alpha, a, beta, b, out);
}

OpdockStatus transpose_side_cuda(OpResource *res, void *to, const void *from, int64_t rows,
                                 int64_t columns, int64_t size) {
    return gpu::transpose_dense(res, {to, size}, {const_cast<void *>(from), size}, rows, columns);
}

OpdockStatus sample_sides_cuda(OpResource *res, const MXTensor *pattern, const void *const *sides,
                               int64_t width, const MXTensor *out) {
    const bool csc = pattern->stype == OPDOCK_CSC;
    gpu::Indices lines;
    OPDOCK_TRY(gpu::rows_of_entries(res, pattern, &lines));
    return gpu::entry_dot(res, {.dtype = out->dtype,
                                .width = width,
                                .count = out->count,
                                .left = sides[csc],
                                .left_rows = lines,
                                .right = sides[!csc],
                                .right_rows = gpu::indices_of(pattern),
                                .out = out->data,
                                .slots = {}});
}

OpdockStatus sum_side_cuda(OpResource *res, const MXTensor *pattern, int dim,
                           const MXTensor *out_grad, const void *other_side, int64_t width,
                           void *side_grad) {
    gpu::Pattern lines;
    OPDOCK_TRY(gpu::pattern_by_rows(res, pattern, dim, &lines));
    return gpu::row_sum(res, pattern, lines,
                        {out_grad->dtype, width, out_grad->data, other_side, side_grad});
}
