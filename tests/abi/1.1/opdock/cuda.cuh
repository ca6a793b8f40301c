/* Help for the authors of CUDA kernels. Everything here works on the caller's stream, and turns a
 * CUDA error into a failure of the call.
 *
 * Compile with `nvcc -std=c++20 --extended-lambda`; docs/write/cuda.md has the whole command. */
#ifndef OPDOCK_CUDA_CUH
#define OPDOCK_CUDA_CUH

#include <type_traits>

#include <cuda_runtime.h>

#include <opdock/plugin.h>

/* ---- Dtypes -------------------------------------------------------------------------------- */

template <typename Result> OPDOCK_ANYWHERE_ Result opdock_unsupported_() {
    if constexpr (std::is_same_v<Result, OpdockStatus>) {
        return OPDOCK_UNSUPPORTED;
    } else {
        return Result();
    }
}

/* Calls function<float> or function<double>, as `dtype` says. Any other dtype calls nothing, and
 * gives OPDOCK_UNSUPPORTED. */
#define OPDOCK_FOR_FLOAT(dtype, function, ...)                                                     \
    ((dtype) == OPDOCK_FLOAT32   ? function<float>(__VA_ARGS__)                                    \
     : (dtype) == OPDOCK_FLOAT64 ? function<double>(__VA_ARGS__)                                   \
                                 : opdock_unsupported_<decltype(function<float>(__VA_ARGS__))>())

/* These convert a stored element to the type to compute in: float for the halves, 64 bits for
 * integers, and otherwise its own. */
template <typename Element> OPDOCK_ANYWHERE_ auto opdock_widen(Element value) {
    static_assert(std::is_arithmetic_v<Element>);
    if constexpr (std::is_integral_v<Element>) {
        return std::conditional_t<std::is_signed_v<Element>, int64_t, uint64_t>{value};
    } else {
        return value;
    }
}

OPDOCK_ANYWHERE_ float opdock_widen(OpdockBFloat16 value) {
    return opdock_from_bfloat16(value);
}

OPDOCK_ANYWHERE_ float opdock_widen(OpdockFloat16 value) {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
#else
    return opdock_from_float16(value);
#endif
}

template <typename Element> using OpdockAcc = decltype(opdock_widen(Element{}));

/* Converts back, as in opdock_narrow<T>(sum). A half is rounded once to the nearest, even from a
 * double, and an integer wraps. */
template <typename Element, typename Wide> OPDOCK_ANYWHERE_ Element opdock_narrow(Wide value) {
    if constexpr (std::is_arithmetic_v<Element>) {
        return static_cast<Element>(value);
    } else if constexpr (!std::is_same_v<Wide, float>) {
        return opdock_narrow<Element>(opdock_round_to_odd(static_cast<double>(value)));
    } else if constexpr (std::is_same_v<Element, OpdockBFloat16>) {
        return opdock_to_bfloat16(value);
    } else {
#ifdef __CUDA_ARCH__
        OpdockFloat16 rounded;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
        return rounded;
#else
        return opdock_to_float16(value);
#endif
    }
}

/* ---- Launching ----------------------------------------------------------------------------- */

static inline cudaStream_t opdock_stream(const OpResource *res) {
    return static_cast<cudaStream_t>(res->stream);
}

/* Fails the call if the driver is too old for the CUDA runtime that this plugin links. A runtime
 * works with any driver of its own major version, or a later one. */
static inline OpdockStatus opdock_check_driver_(OpResource *res) {
    static bool suffices;
    int driver = 0;
    if (__atomic_load_n(&suffices, __ATOMIC_RELAXED) ||
        cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
        return OPDOCK_OK;
    }
    if (driver / 1000 < CUDART_VERSION / 1000) {
        return opdock_fail(res, OPDOCK_DEVICE_ERROR,
                           "the plugin was built with CUDA %d.%d, but the driver is for CUDA "
                           "%d.%d; update the driver, or build the plugin with CUDA %d",
                           CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, driver / 1000,
                           driver % 1000 / 10, driver / 1000);
    }
    __atomic_store_n(&suffices, true, __ATOMIC_RELAXED);
    return OPDOCK_OK;
}

/* Fails the call unless `result` is success. `what` names the step, as in "a kernel launch". */
static inline OpdockStatus opdock_cuda_check(OpResource *res, const char *what,
                                             cudaError_t result) {
    if (result == cudaSuccess) {
        return OPDOCK_OK;
    }
    (void)cudaGetLastError(); /* or else the next call that asks for it would fail too */
    OPDOCK_TRY(opdock_check_driver_(res));
    int driver = 0;
    if ((result == cudaErrorUnsupportedPtxVersion || result == cudaErrorNoKernelImageForDevice) &&
        cudaDriverGetVersion(&driver) == cudaSuccess) {
        return opdock_fail(res, OPDOCK_DEVICE_ERROR,
                           "the plugin has no machine code for this GPU, and no PTX that the "
                           "driver can compile for it: it was built with CUDA %d.%d, and the "
                           "driver is for CUDA %d.%d; build it for this GPU (CUDA error %d)",
                           CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, driver / 1000,
                           driver % 1000 / 10, result);
    }
    return opdock_fail(res,
                       result == cudaErrorMemoryAllocation ? OPDOCK_NO_MEMORY : OPDOCK_DEVICE_ERROR,
                       "%s failed: %s (CUDA error %d)", what, cudaGetErrorString(result), result);
}

/* Launches kernel<<<blocks, threads, 0, stream>>>(arguments...), unless the grid is empty. */
template <typename... Parameters>
static OpdockStatus opdock_launch(OpResource *res, void (*kernel)(Parameters...), dim3 blocks,
                                  dim3 threads, std::type_identity_t<Parameters>... arguments) {
    if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0) {
        return OPDOCK_OK;
    }
    OPDOCK_TRY(opdock_check_driver_(res));
    void *addresses[] = {&arguments..., nullptr};
    return opdock_cuda_check(
        res, "a kernel launch",
        cudaLaunchKernel(kernel, blocks, threads, addresses, 0, opdock_stream(res)));
}

/* Returns the blocks for `count` items at `per_block` each, or as many as a grid can have. */
static inline unsigned opdock_blocks(int64_t count, int64_t per_block) {
    const int64_t blocks = count / per_block + (count % per_block != 0);
    return static_cast<unsigned>(blocks < INT32_MAX ? blocks : INT32_MAX);
}

template <typename Body> static __global__ void opdock_for_each_kernel(int64_t count, Body body) {
    const int64_t step = int64_t{gridDim.x} * blockDim.x;
    for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) {
        body(i);
    }
}

/* Runs body(i) on the GPU for each i below `count`, neighbours in neighbouring threads. `body` is a
 * `[=] __device__(int64_t i)` lambda. It must capture device pointers and numbers, never an
 * MXTensor or the call, which are host memory. */
template <typename Body>
static OpdockStatus opdock_for_each(OpResource *res, int64_t count, Body body) {
    constexpr unsigned threads = 256;
    return opdock_launch(res, opdock_for_each_kernel<Body>, opdock_blocks(count, threads), threads,
                         count, body);
}

/* Copies one value from the GPU, for a kernel that must know it to size an output or to refuse its
 * input. This waits for the stream, so the host refuses to capture such a call in a CUDA graph. */
template <typename T>
static OpdockStatus opdock_read_back(OpResource *res, const T *on_device, T *value) {
    const cudaStream_t stream = opdock_stream(res);
    OPDOCK_TRY(opdock_cuda_check(
        res, "a copy from the GPU",
        cudaMemcpyAsync(value, on_device, sizeof(T), cudaMemcpyDeviceToHost, stream)));
    return opdock_cuda_check(res, "work on the GPU", cudaStreamSynchronize(stream));
}

#endif
