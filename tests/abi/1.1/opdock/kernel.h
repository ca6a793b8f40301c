/* This header builds one source for several dtypes and instruction sets, with gcc or clang. Each
 * build is a variant. The file names its dtypes first, and its last line includes it again:
 *
 *   #define OPDOCK_DTYPES float16, bfloat16, float32, float64
 *   #include <opdock/kernel.h>
 *   ...
 *   #include OPDOCK_NEXT_VARIANT
 *
 * So the compiler reads the file once for each variant, in which these names have their meanings:
 *
 *   T                 the type of a stored element
 *   Acc               the type to compute in: float for the halves, and 64 bits for integers
 *   Vector, LANES     LANES values of Acc, which take C's operators, also with a scalar
 *   Mask              what comparing vectors gives: all ones in each lane where it holds
 *   OPDOCK_DTYPE, OPDOCK_DEVICE, OPDOCK_ISA, OPDOCK_VECTOR_BYTES     constants, also for #if
 *   OPDOCK_ONCE       1 in the first variant, so `#if OPDOCK_ONCE` holds what they all share.
 *                     The types above mean nothing there, so using one does not compile.
 *
 * The functions on those types are opdock_widen, opdock_narrow, opdock_load, opdock_store,
 * opdock_load_strided, opdock_store_strided, opdock_splat, opdock_select and opdock_sum, which
 * detail/vector.h describes.
 *
 * nvcc can compile the same file, or another, for OPDOCK_CUDA. That has one variant for each dtype,
 * no vectors and no OPDOCK_LOOP, and includes <opdock/cuda.cuh>. It leaves OPDOCK_OP and
 * OPDOCK_DEFINE_PLUGIN to the C compiler, for which it exports each hook `name` as `name_cuda`.
 *
 * Loops are vectorised from -O2 on, and a multiplication is never fused with an addition. So
 * neither -O3 nor the instruction set changes the bits of a formula. Define OPDOCK_OWN_OPTIONS
 * first to leave both to the compiler's command line. Define OPDOCK_GENERIC_VECTORS to build each
 * set's vectors from baseline instructions, and so to test them on any x86-64 machine. */
#ifndef OPDOCK_KERNEL_H
#define OPDOCK_KERNEL_H

#ifndef __GNUC__
#error "<opdock/kernel.h> needs gcc, clang or nvcc"
#endif
#ifndef OPDOCK_DTYPES
#error "name the dtypes before <opdock/kernel.h>, as in: #define OPDOCK_DTYPES float32, float64"
#endif

#if defined(__CUDACC__) || defined(OPDOCK_CUDA_CUH)
#define OPDOCK_DEVICE OPDOCK_CUDA
#include <opdock/cuda.cuh>
#else
#define OPDOCK_DEVICE OPDOCK_CPU
#endif

#if defined(OPDOCK_OWN_OPTIONS) || defined(OPDOCK_CUDA_CUH)
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "no-trapping-math")
#pragma GCC optimize("fp-contract=off")
#endif

#include <opdock/detail/dispatch.h>
#include <opdock/plugin.h>
#if OPDOCK_DEVICE == OPDOCK_CUDA
#include <opdock/detail/cuda_formulas.cuh>
#else
#include <opdock/detail/formulas.h>
#endif

/* Gives each variant its own function or type of that name. A helper is easiest to call after
 * `#define helper OPDOCK_VARIANT(helper)`. */
#define OPDOCK_VARIANT(name) OPDOCK_AFTER_(__COUNTER__, OPDOCK_JOIN_(name##_, OPDOCK_SUFFIX_))

/* Sets a kernel's `dtypes` and `isa`: OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = forward}). */
#define OPDOCK_VARIANTS .dtypes = OPDOCK_DTYPES_TEXT_, .isa = OPDOCK_BEST_ISA_

/* Sets `dtypes` and `device_type`: {OPDOCK_CUDA_VARIANTS, .forward = forward_cuda}. */
#define OPDOCK_CUDA_VARIANTS .dtypes = OPDOCK_DTYPES_TEXT_, .device_type = OPDOCK_CUDA

/* Starts a hook, whose body follows in braces and has `call` and `res`. Calling `name` runs the
 * variant for call->dtype and call->isa. */
#define OPDOCK_HOOK(name)                                                                          \
    OPDOCK_IF_ONCE_(OPDOCK_DECLARE_HOOK_)(name);                                                   \
    static OpdockHookFunction OPDOCK_VARIANT(name);                                                \
    OPDOCK_IF_LAST_(OPDOCK_DEFINE_HOOK_)(name);                                                    \
    static OpdockStatus OPDOCK_VARIANT(name)(const OpdockCall *call OPDOCK_UNUSED_,                \
                                             OpResource *res OPDOCK_UNUSED_)

/* Starts a hook that is one threaded loop. `length` and `grain` are those of parallel_for(), and
 * may use `call`. The body follows in braces, and has `call`, `res`, `begin`, `end` and `worker`.
 */
#if OPDOCK_DEVICE == OPDOCK_CUDA
#define OPDOCK_LOOP(name, length, grain)                                                           \
    static_assert(false, "OPDOCK_LOOP is for the CPU; put it in #if OPDOCK_DEVICE == OPDOCK_CPU"); \
    OPDOCK_HOOK(name)
#else
#define OPDOCK_LOOP(name, length, grain)                                                           \
    static OpdockCallBody OPDOCK_VARIANT(name##_chunk);                                            \
    OPDOCK_HOOK(name) {                                                                            \
        OPDOCK_TRY(opdock_check_device_(call, res));                                               \
        return opdock_parallel(call, res, length, grain, OPDOCK_VARIANT(name##_chunk), NULL);      \
    }                                                                                              \
    static void OPDOCK_VARIANT(name##_chunk)(const OpdockCall *call OPDOCK_UNUSED_,                \
                                             OpResource *res OPDOCK_UNUSED_,                       \
                                             void *opdock_shared_ OPDOCK_UNUSED_, int64_t begin,   \
                                             int64_t end, int32_t worker OPDOCK_UNUSED_)
#endif

/* These define the threaded hooks of an element-wise operator from expressions in Acc. The list
 * names the inputs, and for backward also the output and its gradient. Backward has one expression
 * for each input, and writes all of each gradient.
 *
 *   OPDOCK_FORMULA(forward, (a, b), a * b);
 *   OPDOCK_GRADIENTS(backward, (a, b, y, dy), b * dy, a * dy);
 *
 * They refuse a call unless its tensors are dense and compact, and have one size and the dtype T.
 * They also refuse one that lacks a value which an expression reads, as it does if it is `unread`.
 */
#define OPDOCK_FORMULA(name, values, formula) OPDOCK_FORWARD_MAP_(name, (), values, formula)
#define OPDOCK_GRADIENTS(name, values, ...) OPDOCK_BACKWARD_MAP_(name, (), values, __VA_ARGS__)

/* With `(Attrs, slope)` for `attrs`, the expressions also have that attribute, as an Acc. */
#define OPDOCK_FORMULA_WITH(name, attrs, values, formula)                                          \
    OPDOCK_FORWARD_MAP_(name, (OPDOCK_BIND_ATTRS_ attrs), values, formula);                        \
    OPDOCK_IF_ONCE_(OPDOCK_LIST_READER_)(name, attrs)
#define OPDOCK_GRADIENTS_WITH(name, attrs, values, ...)                                            \
    OPDOCK_BACKWARD_MAP_(name, (OPDOCK_BIND_ATTRS_ attrs), values, __VA_ARGS__);                   \
    OPDOCK_IF_ONCE_(OPDOCK_LIST_READER_)(name, attrs)

/* Lets other files call the static functions OPDOCK_VARIANT(name), whose type is `Function`. It
 * defines `Function *name(OpdockDType dtype, OpdockIsa isa)`, which returns the best variant up to
 * `isa`, or NULL for a dtype that the file does not have. */
#define OPDOCK_DISPATCH(Function, name)                                                            \
    OPDOCK_IF_ONCE_(OPDOCK_DECLARE_DISPATCH_)(Function, name);                                     \
    static Function OPDOCK_VARIANT(name);                                                          \
    OPDOCK_IF_LAST_(OPDOCK_DEFINE_DISPATCH_)(Function, name)

#endif

/* The rest is read once for each variant. */
#include <opdock/detail/variant.h>

#if OPDOCK_DEVICE == OPDOCK_CPU
#include <opdock/detail/vector.h>

#include <opdock/detail/lines.h>
#endif

/* On aarch64, gcc 12.2 crashes as it vectorises a loop that widens values and reduces them with one
 * of these. The barrier keeps only such a reduction scalar, and changes no result. */
#if defined(__aarch64__) && __GNUC__ == 12 && __GNUC_MINOR__ < 3 && !defined(__cplusplus) &&       \
    !defined(OPDOCK_OWN_OPTIONS) && !defined(fmax)
#include <math.h>
#define fmax(a, b) __builtin_assoc_barrier(fmax(a, b))
#define fmin(a, b) __builtin_assoc_barrier(fmin(a, b))
#define fmaxf(a, b) __builtin_assoc_barrier(fmaxf(a, b))
#define fminf(a, b) __builtin_assoc_barrier(fminf(a, b))
#endif
