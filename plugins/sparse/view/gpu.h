/* The GPU's forms of functions that the operators share. Each CPU function hands over to its
 * counterpart here, so an operator's hooks are the same on both devices. Its list of kernels says
 * which calls get this far. */
#ifndef OPDOCK_SPARSE_VIEW_GPU_H
#define OPDOCK_SPARSE_VIEW_GPU_H

#include <opdock/plugin.h>

#ifdef OPDOCK_WITH_CUDA
#define RETURN_IF_ON_GPU(tensor, call)                                                             \
    do {                                                                                           \
        if ((tensor)->device_type == OPDOCK_CUDA) {                                                \
            return (call);                                                                         \
        }                                                                                          \
    } while (0)
#else
#define RETURN_IF_ON_GPU(tensor, call) ((void)0)
#endif

/* The first id that is below `least`, or not below `size`. */
typedef struct StrayId {
    int64_t position; /* -1 if there is none */
    int64_t id;
} StrayId;

OpdockStatus find_stray_id_cuda(OpResource *res, const MXTensor *ids, int64_t least, int64_t size,
                                StrayId *stray);

/* For a csr or csc, and a map by `index`, or without that by `offset`. */
OpdockStatus select_mapped_cuda(OpResource *res, int dim, const MXTensor *index, int64_t offset,
                                const MXTensor *x, MXTensor *out);
OpdockStatus select_backward_cuda(OpResource *res, int dim, const MXTensor *index, int64_t offset,
                                  const MXTensor *out_grad, const MXTensor *x_grad);

OpdockStatus combine_values_cuda(OpResource *res, double alpha, const void *a, double beta,
                                 const void *b, const MXTensor *out);

/* For sampled_dot, whose file explains sides. `pattern` is an input, and csr or csc. */
OpdockStatus transpose_side_cuda(OpResource *res, void *to, const void *from, int64_t rows,
                                 int64_t columns, int64_t size);
OpdockStatus sample_sides_cuda(OpResource *res, const MXTensor *pattern, const void *const *sides,
                               int64_t width, const MXTensor *out);
OpdockStatus sum_side_cuda(OpResource *res, const MXTensor *pattern, int dim,
                           const MXTensor *out_grad, const void *other_side, int64_t width,
                           void *side_grad);

#endif
