"""Backward gets forward's 64-bit outputs whole, although JAX has no such dtypes by default."""

import numpy as np
import opdock
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy

# `largest` gives each row's largest value and its place. Backward finds that place again in each
# output, where 32 bits would lose it, and fails if they differ.
SOURCE = r"""
#include <opdock/plugin.h>
#define OUT(type, i) ((type *)call->outputs[i]->data)
static const int64_t HIGH = (int64_t)1 << 40;

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const int64_t rows = call->inputs[0]->shape[0], n = call->inputs[0]->shape[1];
    for (int64_t row = 0; row < rows; row++) {
        const float *x = (const float *)call->inputs[0]->data + row * n;
        int64_t best = 0;
        for (int64_t i = 0; i < n; i++) best = x[i] > x[best] ? i : best;
        OUT(float, 0)[row] = x[best];
        OUT(int64_t, 1)[row] = best;
        OUT(double, 2)[row] = HIGH + best;
        OUT(int64_t, 3)[row] = HIGH + best;
        OUT(uint64_t, 4)[row] = HIGH + best;
        OUT(double, 5)[2 * row] = OUT(double, 5)[2 * row + 1] = HIGH + best;
    }
    return OPDOCK_OK;
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    const int64_t rows = call->inputs[0]->shape[0], n = call->inputs[0]->shape[1];
    for (int64_t row = 0; row < rows; row++) {
        const int64_t best = OUT(int64_t, 1)[row], code = HIGH + best;
        if (OUT(double, 2)[row] != code || OUT(int64_t, 3)[row] != code ||
            OUT(uint64_t, 4)[row] != code || OUT(double, 5)[2 * row + 1] != code) {
            return res->fail(res, OPDOCK_FAILED, "an output has changed");
        }
        const float dy = ((const float *)call->output_grads[0]->data)[row];
        ((float *)call->input_grads[0]->data)[row * n + best] = dy;
    }
    return OPDOCK_OK;
}

/* `positive` keeps the positive values, and saves their places and their number. */
static OpdockStatus keep(const OpdockCall *call, OpResource *res) {
    const float *x = call->inputs[0]->data;
    int64_t kept = 0;
    for (int64_t i = 0; i < call->inputs[0]->count; i++) kept += x[i] > 0;
    for (int i = 0; i < 2; i++) {
        call->outputs[i]->shape[0] = kept;
        OPDOCK_TRY(res->alloc_dense(res, call->outputs[i]));
    }
    *OUT(double, 2) = kept;
    for (int64_t i = 0, k = 0; k < kept; i++) {
        if (x[i] > 0) OUT(float, 0)[k] = x[i], OUT(int64_t, 1)[k++] = HIGH + i;
    }
    return OPDOCK_OK;
}

static OpdockStatus spread(const OpdockCall *call, OpResource *res) {
    for (int64_t k = 0; k < *OUT(double, 2); k++) {
        const float dy = ((const float *)call->output_grads[0]->data)[k];
        ((float *)call->input_grads[0]->data)[OUT(int64_t, 1)[k] - HIGH] = dy;
    }
    return OPDOCK_OK;
}

OPDOCK_OP("largest(x: float32[m,n] grad) -> y: float32[m], place: int64[m], a: float64[m] saved,"
          "b: int64[m] saved, c: uint64[m] saved, d: complex128[m] saved; n >= 1; batch(m)",
          OPDOCK_KERNELS({.forward = forward, .backward = backward}));
OPDOCK_OP("positive(x: float32[n] grad) -> y: float32[k<=n], places: int64[k] saved,"
          "count: float64[] saved",
          OPDOCK_KERNELS({.forward = keep, .backward = spread}));
OPDOCK_DEFINE_PLUGIN("saving", "1.0.0", "");
"""


@pytest.fixture(scope="module")
def saving(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return opdock.load_inline(SOURCE)


def with_constant_residuals(f):
    def run(x):
        pullback = jax.vjp(f, x)[1]
        return jax.jit(lambda g: pullback(g))(1.0)[0]

    return run


TRANSFORMS = {
    "eager": lambda f: f,
    "grad": jax.grad,
    "jit": lambda f: jax.jit(jax.grad(f)),
    "vmap": lambda f: lambda x: jax.jit(jax.vmap(jax.grad(f)))(jnp.stack([x, 1 - x])),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
    "constants": with_constant_residuals,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_outputs_of_known_sizes(saving, name):
    x = jnp.asarray(np.random.default_rng(0).normal(size=(3, 5)), jnp.float32)
    ours = TRANSFORMS[name](lambda x: (saving.largest(x)[0] ** 2).sum())
    theirs = TRANSFORMS[name](lambda x: (x.max(1) ** 2).sum())
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-6)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_outputs_that_the_kernel_sizes(saving, name):
    def ours(x):
        is_padded = name not in ("eager", "grad")
        y = saving.positive(x, capacity=6)[0] if is_padded else saving.positive(x)
        return (y**2).sum()

    x = jnp.float32([1, -2, 3, 0.5, -1, -4])
    theirs = TRANSFORMS[name](lambda x: (jnp.maximum(x, 0) ** 2).sum())
    np.testing.assert_allclose(TRANSFORMS[name](ours)(x), theirs(x), rtol=1e-6)
