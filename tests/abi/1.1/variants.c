/* A plugin that uses all of <opdock/kernel.h>. variants.cu has its kernel for a GPU. */
#define OPDOCK_DTYPES float16
#define OPDOCK_OWN_OPTIONS
#define OPDOCK_GENERIC_VECTORS
#include <opdock/kernel.h>

#if OPDOCK_ONCE
typedef struct Attrs {
    double slope;
} Attrs;
typedef void Reverse(const void *from, void *to, int64_t count);
OpdockHookFunction square_cuda;
#endif

_Static_assert(OPDOCK_DTYPE == OPDOCK_FLOAT16 && OPDOCK_DEVICE == OPDOCK_CPU, "it has one dtype");
_Static_assert(LANES * sizeof(Acc) == OPDOCK_VECTOR_BYTES && OPDOCK_ISA <= OPDOCK_ISA_AVX512,
               "a vector is whole");

OPDOCK_FORMULA(square, (x), (x * x));
OPDOCK_GRADIENTS(unsquare, (x, y, dy), 2 * x * dy);
OPDOCK_OP("square(x: T[...] grad) -> y: T[...] unread",
          OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = square, .backward = unsquare},
                         {OPDOCK_CUDA_VARIANTS, .forward = square_cuda}));

OPDOCK_FORMULA_WITH(leak, (Attrs, slope), (x), x < 0 ? slope * x : x);
OPDOCK_GRADIENTS_WITH(unleak, (Attrs, slope), (x, y, dy), x < 0 ? slope * dy : dy);
OPDOCK_OP("leak(x: T[...] grad, slope: float) -> y: T[...] unread; elementwise; piecewise_linear",
          OPDOCK_ATTRS(Attrs, slope),
          OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = leak, .backward = unleak}));

/* Adds each row's positive values to its first. */
OPDOCK_LOOP(gains, call->inputs[0]->shape[0], 1) {
    const int64_t n = call->inputs[0]->shape[1];
    const T *x = (const T *)call->inputs[0]->data + begin * n;
    Acc sum = opdock_widen(x[0]);
    for (int64_t i = 0; i < n; i += LANES) {
        const Vector values = opdock_load(x + i, n - i);
        const Mask positive = values > 0;
        sum += opdock_sum(opdock_select(positive, values, opdock_splat(0)));
    }
    ((T *)call->outputs[0]->data)[begin] = opdock_narrow(sum);
}
OPDOCK_OP("gains(x: T[m,n]) -> y: T[m]; n>0", OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = gains}));

OPDOCK_DISPATCH(Reverse, reverser);
static void OPDOCK_VARIANT(reverser)(const void *from, void *to, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        Acc lanes[LANES];
        opdock_store(lanes, opdock_load_strided((const T *)from + i, 1, count - i), LANES);
        opdock_store_strided((T *)to + count - 1 - i, -1, opdock_load(lanes, LANES), count - i);
    }
}

OPDOCK_HOOK(reverse) {
    const MXTensor *x = call->inputs[0];
    Reverse *best = reverser(call->dtype, call->isa);
    if (!best) {
        return OPDOCK_UNSUPPORTED;
    }
    best(x->data, call->outputs[0]->data, x->count);
    return OPDOCK_OK;
}
OPDOCK_OP("reverse(x: T[n]) -> y: T[n]", OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = reverse}));

OPDOCK_DEFINE_PLUGIN("variants", "1.0.0", "Is built for each instruction set.");

#include OPDOCK_NEXT_VARIANT
