/* y = 2 x, with all that ABI 1.0 offers to C++ and CUDA. A negative x is refused. */
#include <stdexcept>

#define OPDOCK_NEEDS_ABI_MINOR 0
#include <opdock/cuda.cuh>

OpdockHookFunction twice_on_cpu, twice_on_gpu;

OpdockStatus twice_on_cpu(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    return opdock_parallel_for(res, x->count, 1, [&](int64_t i, int64_t, int32_t) {
        if (opdock_value(x, i) < 0) {
            throw std::domain_error("x is negative");
        }
        opdock_set_value(call->outputs[0], i, 2 * opdock_value(x, i));
    });
}

template <typename T> OPDOCK_INLINE T doubled(T x) {
    return 2 * x;
}

template <typename T> static __global__ void find_negative(const T *x, int64_t count, int *found) {
    const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count && x[i] < 0) {
        *found = 1;
    }
}

template <typename T> static OpdockStatus twice(const OpdockCall *call, OpResource *res) {
    const int64_t count = call->inputs[0]->count;
    const T *x = static_cast<T *>(call->inputs[0]->data);
    T *y = static_cast<T *>(call->outputs[0]->data);
    int *found = static_cast<int *>(res->alloc_gpu(res, 1, sizeof(int)));
    if (!found || !res->stream || call->inputs[0]->device_id != 1) {
        return res->fail(res, OPDOCK_FAILED, "expected scratch, a stream and device 1");
    }
    OPDOCK_TRY(opdock_cuda_check(res, "clearing",
                                 cudaMemsetAsync(found, 0, sizeof(int), opdock_stream(res))));
    OPDOCK_TRY(opdock_launch(res, find_negative<T>, opdock_blocks(count, 32), 32, x, count, found));
    int negative = 0;
    OPDOCK_TRY(opdock_read_back(res, found, &negative));
    return opdock_catch(res, [&] {
        return negative ? throw std::domain_error("x is negative")
                        : opdock_for_each(res, count,
                                          [=] __device__(int64_t i) { y[i] = doubled(x[i]); });
    });
}

OpdockStatus twice_on_gpu(const OpdockCall *call, OpResource *res) {
    return OPDOCK_FOR_FLOAT(call->inputs[0]->dtype, twice, call, res);
}

static const OpdockHook guarded = opdock_guarded<twice_on_cpu>;
static const OpdockArgDef inputs[] = {{.name = "x"}};
static const OpdockArgDef outputs[] = {{.name = "y"}};
static const OpdockKernelDef kernels[] = {
    {.signature = "dense->dense",
     .dtypes = "float32|float64",
     .device_type = OPDOCK_CUDA,
     .forward = twice_on_gpu},
    {.signature = "dense->dense", .dtypes = "float32|float64", .forward = guarded}};
static const OpdockOpDef ops[] = {{.name = "twice",
                                   OPDOCK_LIST(inputs, inputs),
                                   OPDOCK_LIST(outputs, outputs),
                                   OPDOCK_LIST(kernels, kernels)}};

OPDOCK_PLUGIN("twice", "1.0.0", "Doubles.", ops)
