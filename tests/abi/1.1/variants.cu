/* This is the kernel for a GPU that variants.c lists. */
#include <opdock/cuda.cuh>

#define OPDOCK_DTYPES float16
#include <opdock/kernel.h>

static_assert(std::is_same_v<OpdockAcc<T>, Acc> && OPDOCK_DEVICE == OPDOCK_CUDA);

OPDOCK_FORMULA(square, (x), (x * x));

#include OPDOCK_NEXT_VARIANT
