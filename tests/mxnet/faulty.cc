// An MXNet extension library that goes wrong on request, and has parts that opdock must skip.
#include <algorithm>
#include <dlfcn.h>
#include <unistd.h>

#include "extension.h"

// Fails or throws if `fault` is "HOOK fails" or the like.
static MXReturnValue act_on(const std::string &fault, const std::string &hook) {
    if (fault == hook + " throws") {
        throw std::out_of_range("thrown on request");
    }
    if (fault == hook + " throws an int") {
        throw 7;
    }
    if (fault == hook + " runs out of memory") {
        throw std::bad_alloc();
    }
    if (fault == hook + " warns") {
        MX_ERROR_MSG << "only a warning";
    }
    if (fault == hook + " fails") {
        MX_ERROR_MSG << "first reason" << std::endl;
        MX_ERROR_MSG << "second reason, 100%s" << std::endl;
    }
    return fault == hook + " fails" || fault == hook + " fails silently" ? MX_FAIL : MX_SUCCESS;
}

MXReturnValue initialize(int) {
    return act_on(getenv("FAULT") ?: "", "initialize");
}

#define FAULT attr(attrs, "fault", "")

static MXReturnValue parse(const Attrs &attrs, int *in, int *out) {
    *in = std::stoi(attr(attrs, "inputs", "1"));
    *out = 1;
    return act_on(FAULT, "parseAttrs");
}

static MXReturnValue mutate(const Attrs &attrs, Codes *places) {
    places->resize(FAULT == "mutates a missing input", 5);
    return act_on(FAULT, "mutateInputs");
}

static MXReturnValue shapes(const Attrs &attrs, Shapes *in, Shapes *out) {
    out->at(0) = FAULT == "rank 9" ? std::vector<unsigned>(9, 1) : in->at(0);
    return act_on(FAULT, "inferShape");
}

static MXReturnValue types(const Attrs &attrs, Codes *in, Codes *out) {
    in->at(0) = kFloat32;
    out->at(0) = FAULT == "no dtype" ? -1 : kFloat32;
    return act_on(FAULT, "inferType");
}

static MXReturnValue stypes(const Attrs &attrs, Codes *in, Codes *out) {
    out->at(0) = std::stoi(attr(attrs, in->size() == 1 ? "stype" : "grad_stype", "0"));
    return act_on(FAULT, "inferSType");
}

static MXReturnValue compute(const std::string &hook, KERNEL_PARAMETERS) {
    MXTensor &result = out->at(0);
    if (FAULT == "scratch of 2 GiB") {
        *static_cast<char *>(res.alloc_cpu(static_cast<int>(result.size() << 29))) = 0;
    }
    if (result.stype == kDefaultStorage && FAULT != "sizes a dense output") {
        std::copy_n(floats(in, 0), result.size(), floats(out, 0));
    } else {
        MXSparse sparse;
        res.alloc_sparse(&sparse, FAULT == "sizes a missing output", FAULT == "nnz wraps" ? -5 : 1,
                         FAULT == "has an indptr" ? 3 : 0);
        sparse.indices[0] = 1000;
    }
    return act_on(FAULT, hook);
}

static MXReturnValue forward(KERNEL_PARAMETERS) {
    return compute("forward", attrs, in, out, res);
}

static MXReturnValue backward(KERNEL_PARAMETERS) {
    return compute("backward", attrs, in, out, res);
}

// The first of two with one name, which the second replaces.
ELEMENTWISE(copy_or_fail, 3).setForward(forward, "cpu");

REGISTER_OP(copy_or_fail)
    .setParseAttrs(parse)
    .setMutateInputs(mutate)
    .setInferShape(shapes)
    .setInferType(types)
    .setInferSType(stypes)
    .setForward(forward, "cpu")
    .setBackward(backward, "cpu");

// NOLINTNEXTLINE(performance-unnecessary-value-param): MXNet fixes the signature
static MXReturnValue create_nothing(STATE_PARAMETERS) {
    return act_on(FAULT, "createOpState");
}

ELEMENTWISE(has_no_state, 1).setCreateOpState(create_nothing, "cpu");

static MXReturnValue write_nothing(KERNEL_PARAMETERS) {
    return MX_SUCCESS;
}

ELEMENTWISE(idle_backward, 1).setForward(forward, "cpu").setBackward(write_nothing, "cpu");

// Tells the test that it is running, and returns once the test has answered.
static MXReturnValue wait_for_test(KERNEL_PARAMETERS) {
    const int socket = std::stoi(attr(attrs, "socket", "-1"));
    char byte = 0;
    return require(write(socket, &byte, 1) == 1 && read(socket, &byte, 1) == 1, "no test answered");
}

ELEMENTWISE(wait, 1).setForward(wait_for_test, "cpu");

// Its message shows what a GPU kernel would have worked with.
static MXReturnValue tell_device(KERNEL_PARAMETERS) {
    MX_ERROR_MSG << in->at(0).ctx.dev_type << " " << in->at(0).ctx.dev_id << ", stream "
                 << res.get_cuda_stream() << (res.alloc_gpu(100) ? ", scratch" : "");
    return MX_FAIL;
}

ELEMENTWISE(on_gpu, 1).setForward(tell_device, "gpu");

static MXReturnValue float_and_int(const Attrs &, Codes *, Codes *out) {
    *out = {kFloat32, kInt32};
    return MX_SUCCESS;
}

// Gives back, as the input's gradient, the bytes that came as the integer output's.
static MXReturnValue echo_second_gradient(KERNEL_PARAMETERS) {
    using Copy = int(void *to, void *from, size_t bytes, void *stream);
    auto *copy = reinterpret_cast<Copy *>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync"));
    const size_t bytes = in->at(1).size() * sizeof(int32_t);
    return require(!copy(out->at(0).data_ptr, in->at(1).data_ptr, bytes, res.get_cuda_stream()),
                   "the copy failed");
}

REGISTER_OP(echo_on_gpu)
    .setParseAttrs(arity<1, 2>)
    .setInferShape(same_shape)
    .setInferType(float_and_int)
    .setForward(write_nothing, "gpu")
    .setBackward(echo_second_gradient, "gpu");

ELEMENTWISE(on_vulkan, 1).setForward(forward, "vulcan");
REGISTER_OP(no_inference).setForward(forward, "cpu");
REGISTER_OP(fused).setIsSubgraphOp().setCreateOpState(create_nothing, "cpu");
REGISTER_PARTITIONER(splitter).addStrategy("all", "fused");
REGISTER_PASS(rewriter);
