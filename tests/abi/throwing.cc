// A plugin in C++: y = 2 x, which throws for a negative x.
#include <stdexcept>

#include <opdock/plugin.h>

namespace {

OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    if (opdock_value(x, 0) == -2) {
        throw -2;
    }
    return opdock_parallel_for(res, x->count, 1, [&](int64_t i, int64_t, int32_t) {
        if (opdock_value(x, i) < 0) {
            throw std::domain_error("x is negative");
        }
        opdock_set_value(call->outputs[0], i, 2 * opdock_value(x, i));
    });
}

OpdockStatus parse_attrs(OpdockSetup *, OpResource *) {
    return OPDOCK_OK;
}

const OpdockArgDef inputs[] = {{.name = "x"}};
const OpdockArgDef outputs[] = {{.name = "y"}};
const OpdockKernelDef kernels[] = {
    {.signature = "dense->dense", .dtypes = "float64", .forward = opdock_guarded<forward>}};
const OpdockOpDef ops[] = {{.name = "twice",
                            OPDOCK_LIST(inputs, inputs),
                            OPDOCK_LIST(outputs, outputs),
                            OPDOCK_LIST(kernels, kernels),
                            .parseAttrs = opdock_guarded<parse_attrs>}};

} // namespace

OPDOCK_PLUGIN("throwing", "1.0.0", "Throws.", ops)
