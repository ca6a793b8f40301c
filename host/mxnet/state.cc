#include "state.h"

#include <string_view>

State::State(const OpdockCall *call, OpResource *res)
    : library(*operator_of(call).library), made_for(call, res) {
    const Exports &exports = library.exports;
    const MXTensor device = device_of(call);
    const Hook hook = operator_of(call).on(device.device_type).create_state;
    library.run(res, "createOpState", OPDOCK_INVALID, [&] {
        return exports.opCallCreateOpState7
                   ? with_attrs(exports.opCallCreateOpState7, hook, call->attrs, &instance)
                   : with_attrs(exports.opCallCreateOpState, hook, call->attrs,
                                context_name(device.device_type), device.device_id,
                                made_for.shape_pointers().data(), made_for.ranks.data(),
                                call->num_inputs, made_for.dtypes.data(), &instance);
    });
    if (!instance) {
        FAIL(res, OPDOCK_BAD_PLUGIN, "createOpState reported success, but made no state");
    }
}

// Before version 11, a library has no way to delete a state.
State::~State() {
    if (library.exports.opCallDestroyOpState) {
        library.exports.opCallDestroyOpState(instance);
    }
}

// A forward and its backward have the same fingerprint. The random key tells calls apart unless the
// caller repeats a seed, so the inputs count too, if they are on the CPU and not mutated.
static size_t fingerprint(const OpdockCall *call, const OpResource *res) {
    size_t mark = res->random_key;
    for (const MXTensor *input : std::span(call->inputs, call->num_inputs)) {
        if (input->device_type == OPDOCK_CPU && !operator_of(call).mutate_inputs) {
            const std::string_view values(static_cast<const char *>(input->data),
                                          input->count * OPDOCK_DTYPE_BYTES(input->dtype));
            mark = 31 * mark + std::hash<std::string_view>()(values);
        }
    }
    return mark;
}

void State::admit_forward(const OpdockCall *call, OpResource *res) {
    // A library may size its buffers by the shapes that createOpState saw. Version 7 sees none.
    if (!library.exports.opCallCreateOpState7 && made_for != Outlines(call, res)) {
        FAIL(
            res, OPDOCK_INVALID,
            "its state was made for inputs of other shapes or dtypes, and to replace it would "
            "lose what it holds; bind the operator once for each shape, or call it without bind()");
    }
    if (++forwards > 1) {
        last_forward = fingerprint(call, res);
    }
}

void State::admit_backward(const OpdockCall *call, OpResource *res) const {
    if (forwards > 1 && fingerprint(call, res) != last_forward) {
        FAIL(res, OPDOCK_INVALID,
             "a later forward has used the state, and may have overwritten what this backward "
             "needs; run each backward before the next forward, or call the operator without "
             "bind(), which gives each call a state of its own");
    }
}

void create_state(const OpdockCall *call, OpResource *res, void **state) {
    *state = new State(call, res);
}

void destroy_state(void *state, void *user) noexcept {
    const std::lock_guard held(static_cast<Operator *>(user)->library->lock);
    delete static_cast<State *>(state);
}
