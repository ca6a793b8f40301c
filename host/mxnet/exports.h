// An MXNet extension library exports these functions, at library versions 7, 10 and 11.
//
// An operator's hooks have C++ signatures, so a host never calls one. It hands the hook to a C
// function of the library, which returns 1 for success and 0 for failure, and catches nothing.
#pragma once

#include <array>

#include <opdock/plugin.h>

// A dtype's place here is MXNet's code for it. Storage types have the same codes as ours.
constexpr std::array<OpdockDType, 7> MXNET_DTYPES = {OPDOCK_FLOAT32, OPDOCK_FLOAT64, OPDOCK_FLOAT16,
                                                     OPDOCK_UINT8,   OPDOCK_INT32,   OPDOCK_INT8,
                                                     OPDOCK_INT64};
#define MXNET_DTYPE_NAMES "float32|float64|float16|uint8|int32|int8|int64"

// Kernels run only for the dtypes above.
constexpr int dtype_code(OpdockDType dtype) {
    int code = 0;
    while (MXNET_DTYPES.at(code) != dtype) {
        code++;
    }
    return code;
}

constexpr const char *context_name(OpdockDeviceType device_type) {
    return device_type == OPDOCK_CUDA ? "gpu" : "cpu";
}

using Hook = void *;
using Texts = const char *const *;
using AllocScratch = void *(void *context, int bytes);
using AllocSparse = void(void *context, int output, int nnz, int indptr_length, void **values,
                         int64_t **indices, int64_t **indptr);

// An export of this type passes attributes to a hook.
template <typename... Rest>
using HookCaller = int(Hook hook, Texts names, Texts values, int num_attrs, Rest...);

// An export of this type runs forward or backward.
template <typename... First>
using KernelCaller = int(First..., const int64_t **in_shapes, int *in_ranks, void **in_values,
                         int *in_dtypes, size_t *in_versions, const char **in_contexts,
                         int *in_device_ids, int num_inputs, const int64_t **out_shapes,
                         int *out_ranks, void **out_values, int *out_dtypes, size_t *out_versions,
                         const char **out_contexts, int *out_device_ids, int num_outputs,
                         AllocScratch *alloc_cpu, void *cpu_context, AllocScratch *alloc_gpu,
                         void *gpu_context, void *stream, AllocSparse *alloc_sparse,
                         void *sparse_context, int *in_stypes, int *out_stypes, void **in_indices,
                         void **out_indices, void **in_indptr, void **out_indptr, int64_t *in_nnz,
                         int64_t *out_nnz, int64_t *in_indptr_lengths, int64_t *out_indptr_lengths,
                         void *cpu_random_states, void *gpu_random_states);

// inferType and inferSType take the inputs' codes, which they may change, and then the outputs'.
using CodeInferrer = HookCaller<int *, int, int *, int>;

struct Exports {
    int (*initialize)(int mxnet_version);
    int (*opRegSize)();
    void (*opRegGet)(int place, const char **name, int *is_subgraph, const char ***forward_contexts,
                     Hook **forwards, int *num_forwards, const char ***backward_contexts,
                     Hook **backwards, int *num_backwards, const char ***create_contexts,
                     Hook **creates, int *num_creates, Hook *parse_attrs, Hook *infer_type,
                     Hook *infer_stype, Hook *infer_shape, Hook *mutate_inputs);
    int (*partRegSize)();
    int (*partRegGetCount)(int place, const char **name);
    int (*passRegSize)();
    void (*passRegGet)(int place, Hook *body, const char **name);

    void (*opCallFree)(void *block);
    HookCaller<int *, int *> *opCallParseAttrs;    // gives the numbers of inputs and outputs
    HookCaller<int **, int *> *opCallMutateInputs; // gives an array of places, and its length
    // Takes the inputs' shapes, ranks and number. Gives new shapes and ranks for them, and then for
    // the outputs, whose number it takes last.
    HookCaller<uint32_t **, int *, int, uint32_t ***, int **, uint32_t ***, int **, int>
        *opCallInferShape;
    CodeInferrer *opCallInferType;
    CodeInferrer *opCallInferSType;
    KernelCaller<Hook, Texts, Texts, int> *opCallFCompute;
    KernelCaller<int, void *> *opCallFStatefulCompute; // is it forward, and the state

    // Version 7 has this _opCallCreateOpState.
    HookCaller<void **> *opCallCreateOpState7;
    // From version 10 on, it also takes the device and the inputs' shapes, ranks, number and
    // dtypes.
    HookCaller<const char *, int, uint32_t **, int *, int, const int *, void **>
        *opCallCreateOpState;
    int (*msgSize)();
    void (*msgGet)(int place, const char **message);
    // This exists from version 11 on.
    void (*opCallDestroyOpState)(void *state);
};
