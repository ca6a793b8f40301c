/* These macros choose among the builds of a kernel.
 *
 * A file of inner loops, NAME_kernel.c, is compiled once for each instruction set and float type.
 * It includes vector.h and defines VARIANT(name). Its header says DECLARE_VARIANTS(Type, name), and
 * its caller PICK_VARIANT(name, isa, dtype, width). */
#pragma once

#include <opdock/plugin.h>

#define DECLARE_FOR_ISA(Type, name) extern Type name##_float32, name##_float64
#define PICK_FOR_ISA(name, dtype) ((dtype) == OPDOCK_FLOAT32 ? &name##_float32 : &name##_float64)

#ifdef __x86_64__
#define BEST_ISA OPDOCK_ISA_AVX512 /* for OpdockKernelDef.isa */
#define DECLARE_VARIANTS(Type, name)                                                               \
    DECLARE_FOR_ISA(Type, name##_baseline);                                                        \
    DECLARE_FOR_ISA(Type, name##_avx2);                                                            \
    DECLARE_FOR_ISA(Type, name##_avx512)
#define PICK_VARIANT(name, isa, dtype, width)                                                      \
    (fitting_isa(isa, dtype, width) == OPDOCK_ISA_AVX512 ? PICK_FOR_ISA(name##_avx512, dtype)      \
     : fitting_isa(isa, dtype, width) == OPDOCK_ISA_AVX2 ? PICK_FOR_ISA(name##_avx2, dtype)        \
                                                         : PICK_FOR_ISA(name##_baseline, dtype))
#else
#define BEST_ISA OPDOCK_ISA_BASELINE
#define DECLARE_VARIANTS(Type, name) DECLARE_FOR_ISA(Type, name##_baseline)
#define PICK_VARIANT(name, isa, dtype, width) PICK_FOR_ISA(name##_baseline, dtype)
#endif

/* Returns the best instruction set up to `isa` whose vectors are no longer than `width` values. So
 * only a baseline build ever meets a row that is shorter than its vector. */
static inline OpdockIsa fitting_isa(OpdockIsa isa, OpdockDType dtype, int64_t width) {
    while (isa > OPDOCK_ISA_BASELINE && width < (16 << isa) / OPDOCK_DTYPE_BYTES(dtype)) {
        isa--;
    }
    return isa;
}
