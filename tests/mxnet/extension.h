// What the test libraries share. They are built against MXNet's own lib_api.h, at any version.
#ifndef OPDOCK_TESTS_EXTENSION_H
#define OPDOCK_TESTS_EXTENSION_H

#include <mxnet/lib_api.h>

#if MX_LIBRARY_VERSION == 7
#define MX_ERROR_MSG std::cerr
#define STATE_PARAMETERS const Attrs &attrs, CustomStatefulOp **state
#else
using namespace mxnet::ext;
#define STATE_PARAMETERS                                                                           \
    const Attrs &attrs, const MXContext &, const Shapes &shapes, Codes, CustomStatefulOp **state
#endif

using Attrs = std::unordered_map<std::string, std::string>;
using Shapes = std::vector<std::vector<unsigned>>;
using Codes = std::vector<int>;
using Tensors = std::vector<MXTensor>;

#define KERNEL_PARAMETERS const Attrs &attrs, Tensors *in, Tensors *out, const OpResource &res

inline std::string attr(const Attrs &attrs, const char *name, const char *otherwise) {
    return attrs.count(name) ? attrs.at(name) : otherwise;
}

inline MXReturnValue require(bool holds, const char *message) {
    if (!holds) {
        MX_ERROR_MSG << message << std::endl;
    }
    return holds ? MX_SUCCESS : MX_FAIL;
}

inline float *floats(Tensors *tensors, size_t i) {
    return tensors->at(i).data<float>();
}

template <int inputs, int outputs> MXReturnValue arity(const Attrs &, int *in, int *out) {
    *in = inputs;
    *out = outputs;
    return MX_SUCCESS;
}

// Every input and output has the first input's shape.
inline MXReturnValue same_shape(const Attrs &, Shapes *in, Shapes *out) {
    std::fill(in->begin() + 1, in->end(), in->front());
    std::fill(out->begin(), out->end(), in->front());
    return MX_SUCCESS;
}

inline MXReturnValue all_float32(const Attrs &, Codes *in, Codes *out) {
    std::fill(out->begin(), out->end(), kFloat32);
    return require(std::count(in->begin(), in->end(), kFloat32) == long(in->size()),
                   "only float32 will do");
}

// An operator on float32 whose tensors all have one shape.
#define ELEMENTWISE(name, inputs)                                                                  \
    REGISTER_OP(name)                                                                              \
        .setParseAttrs(arity<inputs, 1>)                                                           \
        .setInferShape(same_shape)                                                                 \
        .setInferType(all_float32)

#endif
