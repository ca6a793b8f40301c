// A plugin in C++: y = 2 x, which throws for a negative x.
#include <span>
#include <stdexcept>
#include <vector>

#include <opdock/plugin.h>

namespace {

OpdockStatus forward(const OpdockCall *call, OpResource *) {
    const MXTensor *x = call->inputs[0];
    std::vector<double> doubled;
    for (const double value : std::span(static_cast<const double *>(x->data), x->count)) {
        if (value == -2) {
            throw value;
        }
        if (value < 0) {
            throw std::domain_error("x is negative");
        }
        doubled.push_back(2 * value);
    }
    std::copy(doubled.begin(), doubled.end(), static_cast<double *>(call->outputs[0]->data));
    return OPDOCK_OK;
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
