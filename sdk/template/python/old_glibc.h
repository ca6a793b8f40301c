/* glibc has given these functions new symbol versions since 2.28. The build includes this file in
 * every source, so that the wheel asks for the first ones and loads on old systems too. */
#pragma once

#if defined(__x86_64__)
#define FIRST_GLIBC_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5");
#elif defined(__aarch64__)
#define FIRST_GLIBC_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.17");
#else
#define FIRST_GLIBC_VERSION(name)
#endif

FIRST_GLIBC_VERSION(exp)
FIRST_GLIBC_VERSION(exp2)
FIRST_GLIBC_VERSION(exp10)
FIRST_GLIBC_VERSION(exp10f)
FIRST_GLIBC_VERSION(fmod)
FIRST_GLIBC_VERSION(fmodf)
FIRST_GLIBC_VERSION(hypot)
FIRST_GLIBC_VERSION(hypotf)
FIRST_GLIBC_VERSION(log)
FIRST_GLIBC_VERSION(log2)
FIRST_GLIBC_VERSION(pow)
