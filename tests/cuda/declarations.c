/* Compiles only if libopdock's declarations of the driver agree with the toolkit's. */
#include <cuda.h>
#include <stddef.h>

#include "src/device/cuda_driver.h"

#define SAME(a, b) _Static_assert((long)(a) == (long)(b), #a " differs from " #b)
#define SAME_TYPE(a, b) SAME(__builtin_types_compatible_p(a, b), 1)
#define TEXT(name) #name
#define EXPANDED_TEXT(name) TEXT(name)

/* cuda.h renames a function to its current symbol with a macro, and ours must be that one. */
// NOLINTBEGIN(bugprone-macro-parentheses): these are parts of a declarator
#define CHECK(name, suffix, parameters)                                                            \
    SAME_TYPE(__typeof__(name), CudaResult parameters);                                            \
    SAME(__builtin_strcmp(EXPANDED_TEXT(name), #name #suffix), 0);
// NOLINTEND(bugprone-macro-parentheses)
CUDA_FUNCTIONS(CHECK)

SAME(CUDA_OK, CUDA_SUCCESS);
SAME(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
SAME(CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
SAME(CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME(CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME(CUDA_POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME(CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(__builtin_strcmp(EXPANDED_TEXT(CU_STREAM_LEGACY), "((CUstream)0x1)"), 0);
SAME(__builtin_strcmp(EXPANDED_TEXT(CU_STREAM_PER_THREAD), "((CUstream)0x2)"), 0);
SAME(0, CU_MEM_HANDLE_TYPE_NONE);

SAME(sizeof(CudaPoolProperties), sizeof(CUmemPoolProps));
SAME(offsetof(CudaPoolProperties, allocation_type), offsetof(CUmemPoolProps, allocType));
SAME(offsetof(CudaPoolProperties, handle_types), offsetof(CUmemPoolProps, handleTypes));
SAME(offsetof(CudaPoolProperties, location_type), offsetof(CUmemPoolProps, location.type));
SAME(offsetof(CudaPoolProperties, device), offsetof(CUmemPoolProps, location.id));
