/* These macros list a file's variants, and choose among them at run time. */
#ifndef OPDOCK_DETAIL_DISPATCH_H
#define OPDOCK_DETAIL_DISPATCH_H

#include <opdock/plugin.h>

#define OPDOCK_UNUSED_ __attribute__((unused))
#define OPDOCK_PRAGMA_(text) _Pragma(#text)

/* ---- Dtypes -------------------------------------------------------------------------------- */

/* A row has a bit, which orders the variants, the dtype, T, Acc, and the scalar with T's bits. */
#define OPDOCK_ROW_float32 0x1, OPDOCK_FLOAT32, float, float, float
#define OPDOCK_ROW_float64 0x2, OPDOCK_FLOAT64, double, double, double
#define OPDOCK_ROW_float16 0x4, OPDOCK_FLOAT16, OpdockFloat16, float, uint16_t
#define OPDOCK_ROW_bfloat16 0x8, OPDOCK_BFLOAT16, OpdockBFloat16, float, uint16_t
#define OPDOCK_ROW_int8 0x10, OPDOCK_INT8, int8_t, int64_t, int8_t
#define OPDOCK_ROW_int16 0x20, OPDOCK_INT16, int16_t, int64_t, int16_t
#define OPDOCK_ROW_int32 0x40, OPDOCK_INT32, int32_t, int64_t, int32_t
#define OPDOCK_ROW_int64 0x80, OPDOCK_INT64, int64_t, int64_t, int64_t
#define OPDOCK_ROW_uint8 0x100, OPDOCK_UINT8, uint8_t, uint64_t, uint8_t
#define OPDOCK_ROW_uint16 0x200, OPDOCK_UINT16, uint16_t, uint64_t, uint16_t
#define OPDOCK_ROW_uint32 0x400, OPDOCK_UINT32, uint32_t, uint64_t, uint32_t
#define OPDOCK_ROW_uint64 0x800, OPDOCK_UINT64, uint64_t, uint64_t, uint64_t

/* An unknown name has no row, and so the bit 0. */
#define OPDOCK_COLUMN_(column, name)                                                               \
    OPDOCK_APPLY_(column, OPDOCK_PASTE_(OPDOCK_ROW_, name), , , , , )
#define OPDOCK_APPLY_(f, ...) f(__VA_ARGS__)
#define OPDOCK_BIT_(bit, ...) bit
#define OPDOCK_CODE_(bit, dtype, ...) dtype
#define OPDOCK_ELEMENT_(bit, dtype, Element, ...) Element
#define OPDOCK_ACC_(bit, dtype, Element, Wide, ...) Wide
#define OPDOCK_STORED_(bit, dtype, Element, Wide, Stored, ...) Stored

#define OPDOCK_AND_KNOWN_(with, name, after) &&OPDOCK_COLUMN_(OPDOCK_BIT_, name)
#if !(1 OPDOCK_EACH_(OPDOCK_AND_KNOWN_, ~, OPDOCK_DTYPES))
#error "OPDOCK_DTYPES may list float16, bfloat16, float32, float64, int8 to int64, uint8 to uint64"
#endif

/* A linter would take as many times as long as there are variants, so it gets one. */
#ifdef __clang_analyzer__
#define OPDOCK_BUILT_ OPDOCK_APPLY_(OPDOCK_BIT_, OPDOCK_DTYPES, ~)
#else
#define OPDOCK_BUILT_ OPDOCK_DTYPES
#endif

#define OPDOCK_OR_BIT_(with, name, after) | OPDOCK_COLUMN_(OPDOCK_BIT_, name)
#define OPDOCK_BUILT_BITS_ (0 OPDOCK_EACH_(OPDOCK_OR_BIT_, ~, OPDOCK_BUILT_))

#define OPDOCK_OR_TEXT_(with, name, after) "|" #name
#define OPDOCK_DTYPES_TEXT_ (&(OPDOCK_EACH_(OPDOCK_OR_TEXT_, ~, OPDOCK_DTYPES))[1])

/* ---- Instruction sets ---------------------------------------------------------------------- */

#if !defined(__x86_64__) || defined(__clang_analyzer__) || OPDOCK_DEVICE != OPDOCK_CPU
#define OPDOCK_BEST_ISA_ OPDOCK_ISA_BASELINE
#define OPDOCK_PICK_SET_(stem, isa) ((void)(isa), stem##_baseline)
#elif defined(OPDOCK_WITHOUT_AVX512_) && !defined(OPDOCK_GENERIC_VECTORS)
/* opdock's own sanitized builds leave out the variants that their machine cannot run. */
#define OPDOCK_BEST_ISA_ OPDOCK_ISA_AVX2
#define OPDOCK_PICK_SET_(stem, isa) ((isa) >= OPDOCK_ISA_AVX2 ? stem##_avx2 : stem##_baseline)
#else
#define OPDOCK_BEST_ISA_ OPDOCK_ISA_AVX512
#define OPDOCK_PICK_SET_(stem, isa)                                                                \
    ((isa) == OPDOCK_ISA_AVX2  ? stem##_avx2                                                       \
     : (isa) > OPDOCK_ISA_AVX2 ? stem##_avx512                                                     \
                               : stem##_baseline)
#endif

/* ---- Choosing ------------------------------------------------------------------------------ */

/* A function that chooses is declared in the first reading of the file, and defined in the last. */
#define OPDOCK_IF_ONCE_(macro) OPDOCK_JOIN_(OPDOCK_IF_, OPDOCK_ONCE)(macro)
#define OPDOCK_IF_LAST_(macro) OPDOCK_JOIN_(OPDOCK_IF_, OPDOCK_LAST_)(macro)
#define OPDOCK_IF_1(macro) macro
#define OPDOCK_IF_0(macro) OPDOCK_SKIP_
#define OPDOCK_SKIP_(...) OPDOCK_NOTHING_

#define OPDOCK_RETURN_SET_(stem, name, after)                                                      \
    if (dtype == OPDOCK_COLUMN_(OPDOCK_CODE_, name)) {                                             \
        return OPDOCK_PICK_SET_(stem##name, isa);                                                  \
    }

#define OPDOCK_DECLARE_DISPATCH_(Function, name) Function *name(OpdockDType dtype, OpdockIsa isa)
#define OPDOCK_DEFINE_DISPATCH_(Function, name)                                                    \
    Function *name(OpdockDType dtype, OpdockIsa isa) {                                             \
        OPDOCK_EACH_(OPDOCK_RETURN_SET_, name##_, OPDOCK_BUILT_)                                   \
        return NULL;                                                                               \
    }                                                                                              \
    OPDOCK_NOTHING_

static inline __attribute__((cold)) OpdockStatus opdock_no_variant_(OpResource *res) {
    return opdock_fail(res, OPDOCK_BAD_PLUGIN,
                       "the kernel was built for %s, and the call's T is none of those; declare an "
                       "argument as T, and give the kernel OPDOCK_VARIANTS",
                       OPDOCK_DTYPES_TEXT_);
}

/* Refuses a call on the other device, whose memory this variant cannot read. */
static inline OpdockStatus opdock_check_device_(const OpdockCall *call, OpResource *res) {
    const MXTensor *tensor = call->num_outputs  ? call->outputs[0]
                             : call->num_inputs ? call->inputs[0]
                                                : NULL;
    if (!tensor || (tensor->device_type == OPDOCK_CUDA) == (OPDOCK_DEVICE == OPDOCK_CUDA)) {
        return OPDOCK_OK;
    }
    return opdock_fail(res, OPDOCK_BAD_PLUGIN, "%s",
                       OPDOCK_DEVICE == OPDOCK_CUDA
                           ? "its CPU kernel lists a hook that was compiled for CUDA; list the "
                             "name without _cuda, or give the kernel OPDOCK_CUDA_VARIANTS"
                           : "its CUDA kernel lists a hook that was compiled for the CPU; list the "
                             "one that nvcc exports, whose name ends in _cuda");
}

/* A file with one dtype also serves an operator that has no T. */
#define OPDOCK_RUN_SET_(stem, name, after)                                                         \
    if (dtype == OPDOCK_COLUMN_(OPDOCK_CODE_, name) ||                                             \
        (OPDOCK_APPLY_(OPDOCK_COUNT_, OPDOCK_DTYPES) == 1 && dtype == 0)) {                        \
        return OPDOCK_PICK_SET_(stem##name, call->isa)(call, res);                                 \
    }

#if OPDOCK_DEVICE == OPDOCK_CUDA
#define OPDOCK_LINKAGE_ __attribute__((visibility("hidden")))
#define OPDOCK_DECLARE_HOOK_(name)                                                                 \
    OPDOCK_LINKAGE_ OpdockStatus name(const OpdockCall *, OpResource *) __asm__(#name "_cuda")
#else
#define OPDOCK_LINKAGE_ static
#define OPDOCK_DECLARE_HOOK_(name) static OpdockHookFunction name
#endif
#define OPDOCK_DEFINE_HOOK_(name)                                                                  \
    OPDOCK_LINKAGE_ __attribute__((noinline)) OpdockStatus name(const OpdockCall *call,            \
                                                                OpResource *res) {                 \
        const OpdockDType dtype = OPDOCK_HAS(call, dtype) ? call->dtype : UINT32_MAX;              \
        OPDOCK_EACH_(OPDOCK_RUN_SET_, name##_, OPDOCK_BUILT_)                                      \
        return opdock_no_variant_(res);                                                            \
    }                                                                                              \
    OPDOCK_NOTHING_

/* Only the end of the last reading defines the function that this refers to. */
static void opdock_check_end_(void)
    __attribute__((unused, nothrow, alias("this_file_must_end_with_include_OPDOCK_NEXT_VARIANT")));

#endif
