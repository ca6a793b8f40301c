/* y = alpha x^2, and its gradient. The last line compiles this file once for each of these dtypes,
 * and for each instruction set. */
#define OPDOCK_DTYPES float16, bfloat16, float32, float64
/* Lets Ctrl-C end a long loop. A hook of your own must then return as soon as a loop fails. */
#define OPDOCK_PLUGIN_HINTS OPDOCK_PLUGIN_HINT_INTERRUPTIBLE
#include <opdock/kernel.h>

#if OPDOCK_ONCE
typedef struct Attrs {
    double alpha;
} Attrs;
#endif

OPDOCK_FORMULA_WITH(forward, (Attrs, alpha), (x), (alpha * x * x));
OPDOCK_GRADIENTS_WITH(backward, (Attrs, alpha), (x, y, dy), 2 * alpha * x * dy);

/* x has any shape, and y has the same. A product would be "(a: T[m,k], b: T[k,n]) -> c: T[m,n]". */
OPDOCK_OP("square(x: T[...] grad, alpha: float = 1) -> y: T[...] unread; elementwise",
          .doc = "alpha x^2, element by element.", OPDOCK_ATTRS(Attrs, alpha),
          OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = forward, .backward = backward}));
OPDOCK_DEFINE_PLUGIN("@NAME@", "0.1.0", "Say here what the plugin is for.");

#include OPDOCK_NEXT_VARIANT
