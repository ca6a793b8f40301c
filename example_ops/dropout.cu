/* The CUDA kernel of dropout.c. It draws the same numbers, so a key gives the same mask. */
#include <opdock/cuda.cuh>

template <typename T>
static OpdockStatus drop(OpResource *res, const MXTensor *from, const MXTensor *to, double rate) {
    const T *x = static_cast<const T *>(from->data);
    T *y = static_cast<T *>(to->data);
    const uint64_t key = res->random_key;
    return opdock_for_each(res, from->count, [=] __device__(int64_t i) {
        y[i] = opdock_uniform(key, i) >= rate ? static_cast<T>(x[i] / (1 - rate)) : 0;
    });
}

extern "C" OpdockStatus drop_cuda(OpResource *res, const MXTensor *from, const MXTensor *to,
                                  double rate) {
    return OPDOCK_FOR_FLOAT(from->dtype, drop, res, from, to, rate);
}
