/* Each time that this is included, it moves on to the next variant: the next instruction set, or
 * after the best one the baseline of the next dtype. A last reading repeats the first variant under
 * other names, and without OPDOCK_ONCE. Nothing calls its functions, so the compiler drops them. */

#ifndef OPDOCK_ONCE
#define OPDOCK_ONCE 1
#ifdef __clang_analyzer__
#define OPDOCK_LAST_ 1
#else
#define OPDOCK_LAST_ 0
#endif
enum { OPDOCK_FIRST_BEGAN_ = __COUNTER__ };
#define OPDOCK_ISA OPDOCK_BEST_ISA_
#define OPDOCK_BITS_LEFT_ OPDOCK_BUILT_BITS_
#define OPDOCK_SUFFIX_ OPDOCK_JOIN_(OPDOCK_NAME_, OPDOCK_SET_)
#define OPDOCK_DTYPE OPDOCK_COLUMN_(OPDOCK_CODE_, OPDOCK_NAME_)
#define OPDOCK_VECTOR_BYTES (16 << OPDOCK_ISA)
#else
#include <opdock/detail/end_variant.h>
#undef OPDOCK_ONCE
#define OPDOCK_ONCE 0
#endif

#if !OPDOCK_ONCE || OPDOCK_DEVICE == OPDOCK_CUDA
#undef OPDOCK_OP
#define OPDOCK_OP OPDOCK_SKIP_
#undef OPDOCK_DEFINE_PLUGIN
#define OPDOCK_DEFINE_PLUGIN OPDOCK_SKIP_
#endif

#if OPDOCK_ISA == OPDOCK_BEST_ISA_ && !OPDOCK_BITS_LEFT_ && !OPDOCK_LAST_
#undef OPDOCK_LAST_
#define OPDOCK_LAST_ 1
#undef OPDOCK_BITS_LEFT_
#define OPDOCK_BITS_LEFT_ OPDOCK_BUILT_BITS_
#undef OPDOCK_SUFFIX_
#define OPDOCK_SUFFIX_ again
enum { OPDOCK_LAST_BEGAN_ = __COUNTER__ };
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#ifdef __CUDACC__
#pragma nv_diag_suppress declared_but_not_referenced
#endif
#elif OPDOCK_LAST_ && !OPDOCK_ONCE
#error "<opdock/kernel.h> must be included once, before the file ends with OPDOCK_NEXT_VARIANT"
#endif

/* ---- The dtype ----------------------------------------------------------------------------- */

#if OPDOCK_ISA == OPDOCK_BEST_ISA_
#if OPDOCK_BITS_LEFT_ & 0x1
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ float32
#elif OPDOCK_BITS_LEFT_ & 0x2
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ float64
#elif OPDOCK_BITS_LEFT_ & 0x4
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ float16
#elif OPDOCK_BITS_LEFT_ & 0x8
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ bfloat16
#elif OPDOCK_BITS_LEFT_ & 0x10
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ int8
#elif OPDOCK_BITS_LEFT_ & 0x20
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ int16
#elif OPDOCK_BITS_LEFT_ & 0x40
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ int32
#elif OPDOCK_BITS_LEFT_ & 0x80
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ int64
#elif OPDOCK_BITS_LEFT_ & 0x100
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ uint8
#elif OPDOCK_BITS_LEFT_ & 0x200
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ uint16
#elif OPDOCK_BITS_LEFT_ & 0x400
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ uint32
#else
#undef OPDOCK_NAME_
#define OPDOCK_NAME_ uint64
#endif
#undef OPDOCK_BITS_LEFT_
#define OPDOCK_BITS_LEFT_ (OPDOCK_BUILT_BITS_ & -2 * OPDOCK_COLUMN_(OPDOCK_BIT_, OPDOCK_NAME_))
#endif

/* An attribute becomes an Acc, unless that would cut off its fraction. */
#undef OPDOCK_NUMBER_
#if (OPDOCK_DTYPE & 0xFFU) <= 1 /* the codes of the integers */
#define OPDOCK_NUMBER_(value) ((value) + (Acc)0)
#else
#define OPDOCK_NUMBER_(value) ((Acc)(value))
#endif

/* ---- The instruction set ------------------------------------------------------------------- */

#undef OPDOCK_SET_
#undef OPDOCK_TARGET_
#if OPDOCK_ISA == OPDOCK_BEST_ISA_
#undef OPDOCK_ISA
#define OPDOCK_ISA OPDOCK_ISA_BASELINE
#define OPDOCK_SET_ _baseline
#elif OPDOCK_ISA == OPDOCK_ISA_BASELINE
#undef OPDOCK_ISA
#define OPDOCK_ISA OPDOCK_ISA_AVX2
#define OPDOCK_SET_ _avx2
#define OPDOCK_TARGET_ "avx2,fma,f16c"
#else
#undef OPDOCK_ISA
#define OPDOCK_ISA OPDOCK_ISA_AVX512
#define OPDOCK_SET_ _avx512
#define OPDOCK_TARGET_ "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"
#endif

#ifdef OPDOCK_GENERIC_VECTORS
#undef OPDOCK_TARGET_
#endif

#if defined(OPDOCK_TARGET_) && defined(__clang__)
#pragma clang attribute push(__attribute__((target(OPDOCK_TARGET_))), apply_to = function)
#elif defined(OPDOCK_TARGET_)
#pragma GCC push_options
OPDOCK_APPLY_(OPDOCK_PRAGMA_, GCC target(OPDOCK_TARGET_))
#endif

/* ---- Types --------------------------------------------------------------------------------- */

#if OPDOCK_ONCE
#define T OPDOCK_VARIANT(T)
#define Acc OPDOCK_VARIANT(Acc)
#endif
typedef OPDOCK_COLUMN_(OPDOCK_ELEMENT_, OPDOCK_NAME_) T;
typedef OPDOCK_COLUMN_(OPDOCK_ACC_, OPDOCK_NAME_) Acc;

#if OPDOCK_ONCE && OPDOCK_DEVICE == OPDOCK_CUDA
#define opdock_narrow(value) opdock_narrow<T>(static_cast<Acc>(value))
#endif

/* ---- What comes next ----------------------------------------------------------------------- */

/* A quoted name is first looked for beside the file that includes it. Before gcc 12 there is only
 * the whole path, which a relative one reaches through -iquote. */
#undef OPDOCK_NEXT_VARIANT
#if OPDOCK_LAST_
#define OPDOCK_NEXT_VARIANT "opdock/detail/end_variant.h"
#elif defined(__FILE_NAME__)
#define OPDOCK_NEXT_VARIANT __FILE_NAME__
#else
#define OPDOCK_NEXT_VARIANT __FILE__
#endif
