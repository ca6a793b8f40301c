/* These optimisers touch a weight and its state only where the gradient stores a value. The
 * formulas are in update.h. */
#include <float.h>

#include "common/values.h"
#include "cpu.h"

/* ---- Inference ----------------------------------------------------------------------------- */

/* The kernels compute in the weight's dtype. If eps became 0 there, or lr infinite, a zero gradient
 * would give NaN. */
static OpdockStatus check_settings(const OpdockCall *call, OpResource *res) {
    const Rule rule = *(const Rule *)call->user;
    const Settings *settings = call->attrs;
    const bool narrow = call->inputs[WEIGHT]->dtype == OPDOCK_FLOAT32;
    if (narrow && rule != SGD_MOMENTUM && (settings->eps < FLT_MIN || settings->eps > FLT_MAX)) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "eps is %g, which float32 cannot hold; use a value from 1.2e-38 to "
                           "3.4e38, or float64 weights",
                           settings->eps);
    }
    /* Adam's correction for bias multiplies lr by up to 1 / (1 - beta1). */
    const double most_lr = (narrow ? FLT_MAX : DBL_MAX) * (rule == ADAM ? 1 - settings->beta1 : 1);
    if (settings->lr > most_lr) {
        return opdock_fail(res, OPDOCK_INVALID,
                           "lr is %g, which is too large for %s weights; keep it below %g",
                           settings->lr, narrow ? "float32" : "float64", most_lr);
    }
    return OPDOCK_OK;
}

/* ---- Declarations -------------------------------------------------------------------------- */

OpdockHookFunction step_on_cuda;

static const OpdockKernelDef kernels[] = {
    {.name = "stored_values",
     .isa = BEST_ISA,
     .flags = OPDOCK_KERNEL_INDEX32,
     .forward = step_on_cpu},
#ifdef OPDOCK_WITH_CUDA
    {.name = "stored_values_cuda",
     .device_type = OPDOCK_CUDA,
     .flags = OPDOCK_KERNEL_INDEX32,
     .forward = step_on_cuda},
#endif
};

#define OPTIMISER(rule)                                                                            \
    .user = &(Rule){rule}, .inferType = check_settings, OPDOCK_LIST(kernels, kernels)

#define WEIGHT_AND_GRAD                                                                            \
    "weight: T[...] mutated strided `The parameters.`, grad: any T[...] strided "                  \
    "`The gradient of weight. Only the positions that it stores are updated.`"
#define LEARNING_RATE "lr: float in [0,inf) `The learning rate.`"

#define MATRIX "weight=float32[r,c] grad=dense|row_sparse|csr|csc:float32[r,c] lr=0.1 "
#define CUBE "weight=float64[r,c,9] grad=dense|row_sparse:float64[r,c,9] lr=0.1 "

OPDOCK_OP("sgd_momentum(" WEIGHT_AND_GRAD ", "
          "m: T[...] mutated strided `The momentum. Start it at 0.`, " LEARNING_RATE ", "
          "momentum: float in [0,1) = 0.9 `The share of m that a step keeps.`, "
          "unit_gain: bool = false `Scale the gradient by 1 - momentum.`) "
          "->; T: float32|float64",
          .doc = "Takes a step of SGD with momentum. For each value g that grad stores, it sets m "
                 "= momentum * m + g. Then it subtracts lr * m from the weight. With unit_gain, g "
                 "is first multiplied by 1 - momentum.",
          OPDOCK_ATTRS(Settings, lr, momentum, unit_gain), OPTIMISER(SGD_MOMENTUM),
          .samples = MATRIX "m=float32[r,c]\n" CUBE "m=float64[r,c,9]\n");

OPDOCK_OP("adagrad(" WEIGHT_AND_GRAD ", "
          "h: T[...] mutated strided `The sum of squared gradients. Start it at 0.`, " LEARNING_RATE
          ", eps: float in (0,inf) = 1e-16 `A number added inside the square root, as in CNTK. "
          "PyTorch adds it outside.`) "
          "-> multiplier: T[] `The mean of 1 / sqrt(h + eps) over the positions that grad "
          "stores, or 1 if it stores none.`; T: float32|float64",
          .doc = "Takes a step of Adagrad. For each value g that grad stores, it adds g^2 to h. "
                 "Then it subtracts lr * g / sqrt(h + eps) from the weight.",
          OPDOCK_ATTRS(Settings, lr, eps), OPTIMISER(ADAGRAD),
          .samples = MATRIX "h=float32[r,c](0,1)\n" CUBE "h=float64[r,c,9](0,1)\n");

OPDOCK_OP(
    "adadelta(" WEIGHT_AND_GRAD ", "
    "G: T[...] mutated strided `The running mean of squared gradients. Start it at 0.`, "
    "X: T[...] mutated strided `The running mean of squared steps. Start it at 0.`, " LEARNING_RATE
    ", "
    "rho: float in [0,1) = 0.95 `The share of G and X that a step keeps.`, "
    "eps: float in (0,inf) = 1e-8 `A number added inside both square roots.`) "
    "->; T: float32|float64",
    .doc = "Takes a step of Adadelta. For each value g that grad stores, it sets G = rho * G "
           "+ (1 - rho) * g^2. The step is d = g * sqrt(X + eps) / sqrt(G + eps). Then it "
           "sets X = rho * X + (1 - rho) * d^2, and subtracts lr * d from the weight.",
    OPDOCK_ATTRS(Settings, lr, rho, eps), OPTIMISER(ADADELTA),
    .samples = MATRIX "G=float32[r,c](0,1) X=float32[r,c](0,1)\n" CUBE
                      "G=float64[r,c,9](0,1) X=float64[r,c,9](0,1)\n");

OPDOCK_OP("adam(" WEIGHT_AND_GRAD ", "
          "m: T[...] mutated strided `The running mean of gradients. Start it at 0.`, "
          "v: T[...] mutated strided `The running mean of squared gradients. Start it at 0.`, "
          "step: int64[*step] mutated strided `One int64 that counts the calls. Start it at "
          "0.`, " LEARNING_RATE ", "
          "beta1: float in [0,1) = 0.9 `The share of m that a step keeps.`, "
          "beta2: float in [0,1) = 0.999 `The share of v that a step keeps.`, "
          "eps: float in (0,inf) = 1e-8 `A number added to the square root of v.`) "
          "->; prod(*step) = 1; T: float32|float64",
          .doc = "Takes a step of lazy Adam, as torch.optim.SparseAdam does. It first adds 1 to "
                 "step. For each value g that grad stores, it sets m = beta1 * m + (1 - beta1) * g "
                 "and v = beta2 * v + (1 - beta2) * g^2. Then it subtracts rate * m / (sqrt(v) + "
                 "eps) from the weight. The rate is lr * sqrt(1 - beta2^step) / (1 - beta1^step).",
          OPDOCK_ATTRS(Settings, lr, beta1, beta2, eps), OPTIMISER(ADAM),
          .samples = MATRIX "m=float32[r,c] v=float32[r,c](0,1) step=int64[1](0,100)\n" CUBE
                            "m=float64[r,c,9] v=float64[r,c,9](0,1) step=int64[](0,100)\n");

OPDOCK_DEFINE_PLUGIN(
    "optim", "1.1.0",
    "Optimisers that update a weight in place, only where its gradient stores a value.");
