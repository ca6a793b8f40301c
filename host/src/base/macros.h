/* Shorthands for the compiler, which every layer uses. */
#pragma once

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE __attribute__((always_inline)) static inline
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
