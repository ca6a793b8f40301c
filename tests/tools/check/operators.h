/* Shorthand for the many small operators of the checker's tests. */
#ifndef OPDOCK_TESTS_CHECK_OPERATORS_H
#define OPDOCK_TESTS_CHECK_OPERATORS_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <opdock/plugin.h>

#define X (call->inputs[0])
#define W (call->inputs[1])
#define Y (call->outputs[0])
#define DX (call->input_grads[0])
#define DW (call->input_grads[1])
#define DY (call->output_grads[0])

#define HOOK(name) static OpdockStatus name(const OpdockCall *call, OpResource *res)

/* A hook that sets value i of a tensor to an expression, for each i. */
#define EACH_VALUE(name, tensor, expression)                                                       \
    HOOK(name) {                                                                                   \
        for (int64_t i = 0; i < (tensor)->count; i++) {                                            \
            opdock_set_value(tensor, i, expression);                                               \
        }                                                                                          \
        return OPDOCK_OK;                                                                          \
    }
#define AT(tensor) opdock_value(tensor, i)

#define ARGS(field, ...) OPDOCK_LIST(field, ((const OpdockArgDef[]){__VA_ARGS__}))
#define ARG(arg, arg_flags)                                                                        \
    { .name = #arg, .flags = (arg_flags) }
#define KERNELS(...) OPDOCK_LIST(kernels, ((const OpdockKernelDef[]){__VA_ARGS__}))
#define KERNEL(types, ...)                                                                         \
    { .signature = (types), .dtypes = "float32|float64", __VA_ARGS__ }

/* y = f(x) and y = f(x, w), with these flags for each input. */
#define UNARY(op, flags) .name = #op, ARGS(inputs, ARG(x, flags)), ARGS(outputs, ARG(y, 0))
#define BINARY(op, flags)                                                                          \
    .name = #op, ARGS(inputs, ARG(x, flags), ARG(w, flags)), ARGS(outputs, ARG(y, 0))

/* An operator with one kernel, whose forward has the operator's name. */
#define DENSE(op)                                                                                  \
    UNARY(op, 0), KERNELS(KERNEL("dense->dense", .forward = (op))), .samples = "x=float32[m,n]"
#define CSR(op)                                                                                    \
    UNARY(op, 0), KERNELS(KERNEL("csr->csr", .forward = (op))), .samples = "x=csr:float32[m,n]"

#define DIFFERENTIABLE OPDOCK_ARG_DIFFERENTIABLE

static inline OpdockStatus copy(const OpdockCall *call, OpResource *res) {
    if (X->sparse) {
        OPDOCK_TRY(res->share_pattern(res, Y, X));
    }
    memcpy(Y->data, X->data, (size_t)(X->count * OPDOCK_DTYPE_BYTES(X->dtype)));
    return OPDOCK_OK;
}

#endif
