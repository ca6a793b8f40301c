/* Each operator has one fault, in its backward or its state. */
#include "operators.h"

/* ---- Gradients ----------------------------------------------------------------------------- */

HOOK(square) {
    OPDOCK_TRY(copy(call, res));
    for (int64_t i = 0; i < Y->count; i++) {
        opdock_set_value(Y, i, AT(X) * AT(X));
    }
    return OPDOCK_OK;
}

EACH_VALUE(square_backward, DX, 2 * AT(X) * AT(DY))
EACH_VALUE(forgets_output_gradient, DX, 2 * AT(X))
EACH_VALUE(off_by_two_percent, DX, 2.04 * AT(X) * AT(DY))
EACH_VALUE(off_by_a_thousandth, DX, 2.002 * AT(X) * AT(DY))
EACH_VALUE(wrong_in_last_of_many, DX, i > 1000 && i == DX->count - 1 ? 0 : 2 * AT(X) * AT(DY))
EACH_VALUE(divides_by_zero_value, DX, 2 * AT(Y) / AT(X) * AT(DY))

HOOK(writes_nothing) {
    return OPDOCK_OK;
}

HOOK(always_fails) {
    return OPDOCK_FAILED;
}

HOOK(changes_output_gradient) {
    OPDOCK_TRY(square_backward(call, res));
    memset(DY->data, 0, (size_t)(DY->count * OPDOCK_DTYPE_BYTES(DY->dtype)));
    return OPDOCK_OK;
}

HOOK(skips_negative_gradients) {
    for (int64_t i = 0; i < DX->count; i++) {
        if (AT(X) > 0) {
            opdock_set_value(DX, i, 2 * AT(X) * AT(DY));
        }
    }
    return OPDOCK_OK;
}

static int64_t id_at(const MXTensor *ids, int64_t i) {
    return ((const int64_t *)ids->data)[i];
}

HOOK(infer_like_ids) {
    Y->shape[0] = W->shape[0];
    return OPDOCK_OK;
}

EACH_VALUE(take, Y, opdock_value(X, id_at(W, i)))

HOOK(overwrites_repeated_ids) {
    for (int64_t i = 0; i < DY->count; i++) {
        opdock_set_value(DX, id_at(W, i), AT(DY));
    }
    return OPDOCK_OK;
}

EACH_VALUE(add, Y, AT(X) + AT(W))

HOOK(writes_unwanted_gradient) {
    for (int64_t i = 0; i < DY->count; i++) {
        opdock_set_value(DX, i, AT(DY));
        opdock_set_value(DW, i, AT(DY));
    }
    return OPDOCK_OK;
}

HOOK(needs_first_gradient_for_second) {
    return DX && DW ? writes_unwanted_gradient(call, res) : OPDOCK_OK;
}

HOOK(drops_rows_of_gradient) {
    return DX->stype == OPDOCK_DENSE ? square_backward(call, res) : res->alloc_sparse(res, DX, 0);
}

/* ---- State --------------------------------------------------------------------------------- */

typedef struct State {
    int64_t count; /* at first */
    double last;   /* value of the latest forward */
} State;

static OpdockStatus create(const OpdockCall *call, OpResource *res, void **state) {
    *state = calloc(1, sizeof(State));
    if (*state) {
        ((State *)*state)->count = X->count;
    }
    return *state ? OPDOCK_OK : OPDOCK_NO_MEMORY;
}

static void destroy(void *state, void *user) {
    free(state);
}

HOOK(square_and_remember) {
    ((State *)call->state)->last = X->count ? opdock_value(X, 0) : 0;
    return square(call, res);
}

EACH_VALUE(saves_forward_in_state, DX, 2 * (i ? AT(X) : ((State *)call->state)->last) * AT(DY))

HOOK(keeps_first_size) {
    memset(Y->data, 0, (size_t)(((State *)call->state)->count * OPDOCK_DTYPE_BYTES(Y->dtype)));
    return OPDOCK_OK;
}

#define SQUARE(op, flags, hook)                                                                    \
    UNARY(op, DIFFERENTIABLE | (flags)),                                                           \
        .samples = "x=float32[m,n]",                                                               \
        KERNELS(KERNEL("dense->dense", .forward = square, .backward = (hook)))
#define ADD(op)                                                                                    \
    BINARY(op, DIFFERENTIABLE),                                                                    \
        .samples = "x=float32[n] w=float32[n]",                                                    \
        KERNELS(KERNEL("dense,dense->dense", .forward = add, .backward = (op)))

static const OpdockOpDef ops[] = {
    {SQUARE(always_fails, 0, always_fails)},
    {SQUARE(off_by_a_thousandth, 0, off_by_a_thousandth)},
    {SQUARE(forgets_output_gradient, 0, forgets_output_gradient)},
    {UNARY(off_by_two_percent, DIFFERENTIABLE), .samples = "x=float32[m,n]",
     KERNELS({.signature = "dense->dense",
              .dtypes = "float32",
              .forward = square,
              .backward = off_by_two_percent})},
    {SQUARE(wrong_in_last_of_many, 0, wrong_in_last_of_many)},
    {SQUARE(divides_by_zero_value, 0, divides_by_zero_value)},
    {SQUARE(changes_output_gradient, 0, changes_output_gradient)},
    {SQUARE(reads_unread_input, OPDOCK_ARG_UNREAD, square_backward)},
    {SQUARE(drops_rows_of_gradient, OPDOCK_ARG_ROW_SPARSE_GRAD, drops_rows_of_gradient)},
    {UNARY(wrong_for_sparse_input, DIFFERENTIABLE), .samples = "x=row_sparse:float32[m,n]",
     KERNELS(
         KERNEL("row_sparse->row_sparse", .forward = square, .backward = forgets_output_gradient))},
    {UNARY(writes_nothing_and_has_no_samples, DIFFERENTIABLE), .flags = OPDOCK_OP_TEXT_ATTRS,
     KERNELS({.signature = "dense...->dense...", .forward = square, .backward = writes_nothing})},
    {UNARY(skips_negative_gradients, DIFFERENTIABLE), .samples = "x=float32[n]",
     KERNELS(KERNEL("dense->dense", .flags = OPDOCK_KERNEL_WRITES_GRADS, .forward = square,
                    .backward = skips_negative_gradients))},
    {BINARY(overwrites_repeated_ids, DIFFERENTIABLE), .inferShape = infer_like_ids,
     .samples = "x=float32[n] w=int64[k](0,n)",
     KERNELS(
         KERNEL("dense,dense:int64->dense", .forward = take, .backward = overwrites_repeated_ids))},
    {ADD(writes_unwanted_gradient)},
    {ADD(needs_first_gradient_for_second)},
    {UNARY(never_destroys_state, 0), .createOpState = create,
     KERNELS(KERNEL("dense->dense", .forward = copy))},
    {UNARY(saves_forward_in_state, DIFFERENTIABLE), .createOpState = create,
     .destroyOpState = destroy,
     KERNELS(KERNEL("dense->dense", .forward = square_and_remember,
                    .backward = saves_forward_in_state))},
    {DENSE(keeps_first_size), .createOpState = create, .destroyOpState = destroy},
};

OPDOCK_PLUGIN("broken_backward", "1.0.0", NULL, ops)
