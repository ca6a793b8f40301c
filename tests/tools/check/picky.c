/* Operators that refuse values which their declarations allow, and some that divide 0 by 0. */
#define OPDOCK_NEEDS_ABI_MINOR 1
#include "operators.h"

#define ID(i) (((const int64_t *)W->data)[i])
#define REFUSE_UNLESS(condition)                                                                   \
    if (!(condition)) {                                                                            \
        return opdock_fail(res, OPDOCK_INVALID, "expected %s", #condition);                        \
    }

/* It takes for granted that the offsets ascend. */
HOOK(trusts_offsets) {
    for (int64_t i = 0; i < Y->count; i++) {
        double sum = 0;
        for (int64_t j = ID(i); j != ID(i + 1); j++) {
            sum += opdock_value(X, j);
        }
        opdock_set_value(Y, i, sum);
    }
    return OPDOCK_OK;
}

HOOK(sorted) {
    for (int64_t i = 0; i < Y->count; i++) {
        REFUSE_UNLESS(ID(i) <= ID(i + 1))
    }
    return trusts_offsets(call, res);
}

HOOK(offsets) {
    REFUSE_UNLESS(ID(0) == 0 && ID(Y->count) == X->count)
    return sorted(call, res);
}

HOOK(ignores_an_id) {
    for (int64_t i = 0; i < Y->count; i++) {
        REFUSE_UNLESS(ID(i) >= 0 || ID(i) == -100)
        opdock_set_value(Y, i, ID(i) < 0 ? 0 : opdock_value(X, ID(i)));
    }
    return OPDOCK_OK;
}

HOOK(only_large) {
    for (int64_t i = 0; i < X->count; i++) {
        REFUSE_UNLESS(AT(X) > 5)
    }
    return copy(call, res);
}

HOOK(segment_mean) {
    for (int64_t id = 0; id < Y->count; id++) {
        double sum = 0;
        double count = 0;
        for (int64_t i = 0; i < X->count; i++) {
            sum += ID(i) == id ? AT(X) : 0;
            count += ID(i) == id;
        }
        opdock_set_value(Y, id, sum / count);
    }
    return OPDOCK_OK;
}

static double largest(const MXTensor *x) {
    double most = 0;
    for (int64_t i = 0; i < x->count; i++) {
        most = fabs(AT(x)) > most ? fabs(AT(x)) : most; /* fmax() crashes gcc 12.2 on aarch64 */
    }
    return most;
}

EACH_VALUE(quantise, Y, rint(AT(X) / largest(X) * 127) * largest(X) / 127)
EACH_VALUE(normalise, Y, AT(X) / largest(X))
EACH_VALUE(rounds, Y, rint(AT(X)))
EACH_VALUE(passes_through, DX, AT(DY))

#define OP(op, text) .declaration = #op text, KERNELS({.forward = (op)})
#define SEGMENTS "(x: float32[n], w: int64[k] in [0,n]) -> y: float32[k-1]; k >= 1"
#define MAP "(x: float32[n]) -> y: float32[n]"

static const OpdockOpDef ops[] = {
    {OP(sorted, SEGMENTS)},
    {OP(offsets, SEGMENTS)},
    {OP(trusts_offsets, SEGMENTS), .samples = "x=float32[n] w=int64[k+1](0,n+1):offsets"},
    {OP(ignores_an_id, "(x: float32[n], w: int64[k] in [-100,n)) -> y: float32[k]")},
    {OP(only_large, MAP)},
    {OP(segment_mean, "(x: float32[n], w: int64[n] in [0,3)) -> y: float32[3]")},
    {OP(quantise, MAP)},
    {OP(normalise, MAP)},
    {.declaration = "rounds(x: float32[n] grad) -> y: float32[n]",
     KERNELS({.forward = rounds, .backward = passes_through})},
};

OPDOCK_PLUGIN("picky", "1.0.0", NULL, ops)
