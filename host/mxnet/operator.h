// These hooks make a library's operator look like a plugin's to the host.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "library.h"

struct DeviceHooks {
    Hook forward;
    Hook backward;
    Hook create_state;
};

// OpdockOpDef.user points to this.
struct Operator {
    Library *library;
    const char *name;
    bool is_subgraph;
    Hook parse_attrs;
    Hook mutate_inputs;
    Hook infer_shape;
    Hook infer_type;
    Hook infer_stype;
    DeviceHooks cpu;
    DeviceHooks gpu;
    // Its kernels have been seen to use this many random states. It is -1 before their first run.
    int random_states_used = -1;
    // This is the key of the forward, if any, that drew from states that were not seeded for it.
    std::optional<uint64_t> unseeded_key;

    // As in MXNet, a stateful registration hides a stateless one.
    bool is_stateful() const {
        return cpu.create_state || gpu.create_state;
    }

    const DeviceHooks &on(OpdockDeviceType device_type) const {
        return device_type == OPDOCK_CUDA ? gpu : cpu;
    }
};

inline Operator &operator_of(const OpdockCall *call) {
    return *static_cast<Operator *>(call->user);
}

// Any tensor of the call shows its device.
inline MXTensor device_of(const OpdockCall *call) {
    return call->num_inputs    ? *call->inputs[0]
           : call->num_outputs ? *call->outputs[0]
                               : MXTensor{.device_type = OPDOCK_CPU};
}

// Makes the export `caller` run `hook`, with the binding's attributes and then the `rest`.
template <typename Caller, typename... Rest>
int with_attrs(Caller *caller, Hook hook, const void *attrs, Rest... rest) {
    const auto *text = static_cast<const OpdockTextAttrs *>(attrs);
    return caller(hook, text->names, text->values, static_cast<int>(text->count), rest...);
}

// These are the inputs of a call, in the form that inference and createOpState take.
struct Outlines {
    Outlines(const OpdockCall *call, OpResource *res);
    bool operator==(const Outlines &) const = default;
    std::vector<uint32_t *> shape_pointers();

    std::vector<std::array<uint32_t, OPDOCK_MAX_RANK>> shapes;
    std::vector<int> ranks;
    std::vector<int> dtypes;
};

// The functions below run under the library's lock, and throw Failed.

// These are in inference.cc.
void parse_attrs(OpdockSetup *setup, OpResource *res);
void infer_shape(const OpdockCall *call, OpResource *res);
void infer_type(const OpdockCall *call, OpResource *res);
void infer_stype(const OpdockCall *call, OpResource *res);
// Returns the storage types of the gradients that backward writes, given those that it reads.
std::vector<int> infer_gradient_stypes(const OpdockCall *call, OpResource *res,
                                       std::span<const int> stypes);

// These are in state.cc.
void create_state(const OpdockCall *call, OpResource *res, void **state);
void destroy_state(void *state, void *user) noexcept;

// These are in compute.cc.
void forward(const OpdockCall *call, OpResource *res);
void backward(const OpdockCall *call, OpResource *res);

// These are in gradient.cc.
// Refuses to let backward write the gradient of `input` as `stype`, unless that can be projected.
void check_projection(OpResource *res, const MXTensor &input, OpdockStorage stype);
// Copies into `gradient`, which is zero, the values that `written` has at the positions it stores.
// Their storage types may differ. The pattern of `written` is the library's, and is checked.
void project_gradient(OpResource *res, const MXTensor &written, const MXTensor &gradient);
