/* The SDK's macros are made of these. No plugin may include a file of this folder by itself. */
#ifndef OPDOCK_DETAIL_MACROS_H
#define OPDOCK_DETAIL_MACROS_H

#define OPDOCK_PASTE_(a, b) a##b
#define OPDOCK_JOIN_(a, b) OPDOCK_PASTE_(a, b)
#define OPDOCK_UNWRAP_(...) __VA_ARGS__

/* The compiler inlines these at any level of optimisation, and into code for any target. */
#define OPDOCK_ALWAYS_ static inline __attribute__((always_inline, unused))
#ifdef __CUDACC__
#define OPDOCK_ANYWHERE_ static inline __host__ __device__
#else
#define OPDOCK_ANYWHERE_ OPDOCK_ALWAYS_
#endif

/* A macro that ends with this takes a semicolon. */
#define OPDOCK_NOTHING_ struct opdock_nothing_

/* Expands `effects`, and gives only `result`. */
#define OPDOCK_AFTER_(effects, result) OPDOCK_SECOND_(effects, result)
#define OPDOCK_SECOND_(first, second) second

/* Gives a name that no other use gives. It advances __COUNTER__ by a whole turn, so that
 * end_variant.h can tell it from the single steps that it counts. */
#define OPDOCK_FRESH_(stem) OPDOCK_AFTER_(OPDOCK_63_STEPS_, OPDOCK_JOIN_(stem, __COUNTER__))
#define OPDOCK_TURN_ 64
#define OPDOCK_7_STEPS_                                                                            \
    __COUNTER__ __COUNTER__ __COUNTER__ __COUNTER__ __COUNTER__ __COUNTER__ __COUNTER__
#define OPDOCK_21_STEPS_ OPDOCK_7_STEPS_ OPDOCK_7_STEPS_ OPDOCK_7_STEPS_
#define OPDOCK_63_STEPS_ OPDOCK_21_STEPS_ OPDOCK_21_STEPS_ OPDOCK_21_STEPS_

#ifdef __cplusplus
#define OPDOCK_ASSERT_ static_assert
#else
#define OPDOCK_ASSERT_ _Static_assert
#endif

#define OPDOCK_COUNT_(...)                                                                         \
    OPDOCK_SEVENTEENTH_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define OPDOCK_SEVENTEENTH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count

/* Expands f(with, item, after) for each of up to 16 items, where `after` counts those after it. */
#define OPDOCK_EACH_(f, with, ...)                                                                 \
    OPDOCK_JOIN_(OPDOCK_EACH_, OPDOCK_COUNT_(__VA_ARGS__))(f, with, __VA_ARGS__)
#define OPDOCK_EACH_1(f, w, x) f(w, x, 0)
#define OPDOCK_EACH_2(f, w, x, ...) f(w, x, 1) OPDOCK_EACH_1(f, w, __VA_ARGS__)
#define OPDOCK_EACH_3(f, w, x, ...) f(w, x, 2) OPDOCK_EACH_2(f, w, __VA_ARGS__)
#define OPDOCK_EACH_4(f, w, x, ...) f(w, x, 3) OPDOCK_EACH_3(f, w, __VA_ARGS__)
#define OPDOCK_EACH_5(f, w, x, ...) f(w, x, 4) OPDOCK_EACH_4(f, w, __VA_ARGS__)
#define OPDOCK_EACH_6(f, w, x, ...) f(w, x, 5) OPDOCK_EACH_5(f, w, __VA_ARGS__)
#define OPDOCK_EACH_7(f, w, x, ...) f(w, x, 6) OPDOCK_EACH_6(f, w, __VA_ARGS__)
#define OPDOCK_EACH_8(f, w, x, ...) f(w, x, 7) OPDOCK_EACH_7(f, w, __VA_ARGS__)
#define OPDOCK_EACH_9(f, w, x, ...) f(w, x, 8) OPDOCK_EACH_8(f, w, __VA_ARGS__)
#define OPDOCK_EACH_10(f, w, x, ...) f(w, x, 9) OPDOCK_EACH_9(f, w, __VA_ARGS__)
#define OPDOCK_EACH_11(f, w, x, ...) f(w, x, 10) OPDOCK_EACH_10(f, w, __VA_ARGS__)
#define OPDOCK_EACH_12(f, w, x, ...) f(w, x, 11) OPDOCK_EACH_11(f, w, __VA_ARGS__)
#define OPDOCK_EACH_13(f, w, x, ...) f(w, x, 12) OPDOCK_EACH_12(f, w, __VA_ARGS__)
#define OPDOCK_EACH_14(f, w, x, ...) f(w, x, 13) OPDOCK_EACH_13(f, w, __VA_ARGS__)
#define OPDOCK_EACH_15(f, w, x, ...) f(w, x, 14) OPDOCK_EACH_14(f, w, __VA_ARGS__)
#define OPDOCK_EACH_16(f, w, x, ...) f(w, x, 15) OPDOCK_EACH_15(f, w, __VA_ARGS__)

#endif
