// Before a kernel runs, the library is asked to parse its attributes and to infer its outputs.
#include <algorithm>

#include "operator.h"

// ---- Attributes --------------------------------------------------------------------------------

static void mark_mutated(const Operator &op, OpdockSetup *setup, OpResource *res) {
    const Exports &exports = op.library->exports;
    int *given = nullptr;
    int count = 0;
    op.library->run(res, "mutateInputs", OPDOCK_INVALID, [&] {
        return with_attrs(exports.opCallMutateInputs, op.mutate_inputs, setup->attrs, &given,
                          &count);
    });
    const std::vector<int> places(given, given + count);
    exports.opCallFree(given);
    for (const int place : places) {
        if (static_cast<uint32_t>(place) >= setup->num_inputs) {
            FAIL(res, OPDOCK_BAD_PLUGIN, "mutateInputs names input %d, but there are %u inputs",
                 place, setup->num_inputs);
        }
        if (place < OPDOCK_MAX_ARGS) { // the host refuses a longer list
            setup->input_flags[place] = OPDOCK_ARG_MUTATED;
        }
    }
}

void parse_attrs(OpdockSetup *setup, OpResource *res) {
    const Operator &op = *static_cast<const Operator *>(setup->user);
    int inputs = -1;
    int outputs = -1;
    op.library->run(res, "parseAttrs", OPDOCK_INVALID, [&] {
        return with_attrs(op.library->exports.opCallParseAttrs, op.parse_attrs, setup->attrs,
                          &inputs, &outputs);
    });
    if (inputs < 0 || outputs < 0) {
        FAIL(res, OPDOCK_INVALID,
             "with these attributes, parseAttrs gives %d inputs and %d outputs", inputs, outputs);
    }
    setup->num_inputs = inputs;
    setup->num_outputs = outputs;
    if (op.mutate_inputs) {
        mark_mutated(op, setup, res);
    }
}

// ---- Shapes ------------------------------------------------------------------------------------

Outlines::Outlines(const OpdockCall *call, OpResource *res) : shapes(call->num_inputs) {
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        const MXTensor *input = call->inputs[i];
        for (int32_t d = 0; d < input->ndim; d++) {
            if (input->shape[d] == OPDOCK_UNKNOWN || input->shape[d] > UINT32_MAX) {
                FAIL(res, OPDOCK_UNSUPPORTED,
                     "input %u is %s, but MXNet's hooks take only known sizes that fit in 32 bits",
                     i, opdock_shape_text(input).text);
            }
            shapes[i][d] = static_cast<uint32_t>(input->shape[d]);
        }
        ranks.push_back(input->ndim);
        dtypes.push_back(dtype_code(input->dtype));
    }
}

std::vector<uint32_t *> Outlines::shape_pointers() {
    std::vector<uint32_t *> pointers;
    pointers.reserve(shapes.size());
    for (auto &shape : shapes) {
        pointers.push_back(shape.data());
    }
    return pointers;
}

namespace {

// The library allocates these shapes, and must be the one to free them.
struct GivenShapes {
    ~GivenShapes() {
        for (uint32_t i = 0; shapes && i < count; i++) {
            exports.opCallFree(shapes[i]);
        }
        exports.opCallFree(shapes);
        exports.opCallFree(ranks);
    }

    std::span<const uint32_t> operator[](uint32_t i) const {
        return {shapes[i], static_cast<size_t>(ranks[i])};
    }

    const Exports &exports;
    uint32_t count;
    uint32_t **shapes = nullptr;
    int *ranks = nullptr;
};

} // namespace

static void set_shape(OpResource *res, std::span<const uint32_t> shape, MXTensor *tensor) {
    if (shape.size() > OPDOCK_MAX_RANK) {
        FAIL(res, OPDOCK_UNSUPPORTED, "inferShape gives a tensor %zu dimensions; the limit is %d",
             shape.size(), OPDOCK_MAX_RANK);
    }
    tensor->ndim = static_cast<int32_t>(shape.size());
    std::copy(shape.begin(), shape.end(), tensor->shape);
}

// In MXNet a hook may also fill in its inputs, such as a weight's shape. Here they are given, so
// they must be as it says. The same goes for dtypes and storage types.
static void check_input_shape(const OpdockCall *call, OpResource *res, uint32_t i,
                              std::span<const uint32_t> shape) {
    const MXTensor *input = call->inputs[i];
    if (!std::equal(shape.begin(), shape.end(), input->shape, input->shape + input->ndim)) {
        int64_t sizes[OPDOCK_MAX_RANK];
        MXTensor wanted = {.shape = sizes};
        set_shape(res, shape, &wanted);
        FAIL(res, OPDOCK_INVALID, "input %u is %s, but inferShape says that it must be %s", i,
             opdock_shape_text(input).text, opdock_shape_text(&wanted).text);
    }
}

void infer_shape(const OpdockCall *call, OpResource *res) {
    const Operator &op = operator_of(call);
    const Exports &exports = op.library->exports;
    Outlines outlines(call, res);
    std::vector<uint32_t *> shapes = outlines.shape_pointers();
    GivenShapes inputs = {exports, call->num_inputs};
    GivenShapes outputs = {exports, call->num_outputs};
    op.library->run(res, "inferShape", OPDOCK_INVALID, [&] {
        return with_attrs(exports.opCallInferShape, op.infer_shape, call->attrs, shapes.data(),
                          outlines.ranks.data(), inputs.count, &inputs.shapes, &inputs.ranks,
                          &outputs.shapes, &outputs.ranks, outputs.count);
    });
    for (uint32_t i = 0; i < inputs.count; i++) {
        check_input_shape(call, res, i, inputs[i]);
    }
    for (uint32_t i = 0; i < outputs.count; i++) {
        set_shape(res, outputs[i], call->outputs[i]);
    }
}

// ---- Dtypes and storage types ------------------------------------------------------------------

namespace {

// A CodeHook is inferType or inferSType.
struct CodeHook {
    const char *name;
    CodeInferrer *Exports::*caller;
    Hook Operator::*hook;
    std::span<const char *const> code_names;
};

constexpr const char *STYPE_NAMES[] = {"dense", "row_sparse", "csr"};
constexpr const char *DTYPE_NAMES[] = {"float32", "float64", "float16", "uint8",
                                       "int32",   "int8",    "int64"};
constexpr CodeHook TYPES = {"inferType", &Exports::opCallInferType, &Operator::infer_type,
                            DTYPE_NAMES};
constexpr CodeHook STYPES = {"inferSType", &Exports::opCallInferSType, &Operator::infer_stype,
                             STYPE_NAMES};

} // namespace

// `outputs` has the code to use for each output that the hook leaves at -1.
static std::vector<int> infer_codes(const OpdockCall *call, OpResource *res, const CodeHook &hook,
                                    std::span<const int> inputs, std::vector<int> outputs) {
    const Operator &op = operator_of(call);
    std::vector<int> wanted(inputs.begin(), inputs.end());
    std::vector<int> given(outputs.size(), -1);
    op.library->run(res, hook.name, OPDOCK_INVALID, [&] {
        return with_attrs(op.library->exports.*hook.caller, op.*hook.hook, call->attrs,
                          wanted.data(), static_cast<int>(wanted.size()), given.data(),
                          static_cast<int>(given.size()));
    });
    const auto is_known = [&](size_t code) { return code < hook.code_names.size(); };
    for (size_t i = 0; i < inputs.size(); i++) {
        if (wanted[i] != inputs[i]) {
            FAIL(res, OPDOCK_INVALID, "input %zu is %s, but %s says that it must be %s", i,
                 hook.code_names[inputs[i]], hook.name,
                 is_known(wanted[i]) ? hook.code_names[wanted[i]] : "of an unknown type");
        }
    }
    for (size_t i = 0; i < outputs.size(); i++) {
        outputs[i] = given[i] == -1 ? outputs[i] : given[i];
        if (!is_known(outputs[i])) {
            FAIL(res, OPDOCK_BAD_PLUGIN,
                 "%s gives output %zu the code %d; it must be from 0 to %zu", hook.name, i,
                 outputs[i], hook.code_names.size() - 1);
        }
    }
    return outputs;
}

static std::vector<int> input_stypes(const OpdockCall *call) {
    std::vector<int> stypes(call->num_inputs);
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        stypes[i] = call->inputs[i]->stype;
    }
    return stypes;
}

void infer_type(const OpdockCall *call, OpResource *res) {
    const std::vector<int> codes = infer_codes(call, res, TYPES, Outlines(call, res).dtypes,
                                               std::vector<int>(call->num_outputs, -1));
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        call->outputs[i]->dtype = MXNET_DTYPES[codes[i]];
    }
}

void infer_stype(const OpdockCall *call, OpResource *res) {
    const std::vector<int> codes = infer_codes(call, res, STYPES, input_stypes(call),
                                               std::vector<int>(call->num_outputs, OPDOCK_DENSE));
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        call->outputs[i]->stype = codes[i];
    }
}

// As in MXNet, the hook for forward is asked about backward's longer lists.
std::vector<int> infer_gradient_stypes(const OpdockCall *call, OpResource *res,
                                       std::span<const int> stypes) {
    std::vector<int> dense(call->num_inputs, OPDOCK_DENSE);
    return operator_of(call).infer_stype ? infer_codes(call, res, STYPES, stypes, dense) : dense;
}
