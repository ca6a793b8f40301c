/* Threads sleep on futexes. Unlike a mutex or a condition variable, a futex has no hidden state
 * that a fork could leave half changed. */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct Futex {
    _Atomic uint32_t value;
    _Atomic uint32_t sleepers;
} Futex;

/* Returns when the value is not `old`, when `limit` (if not NULL) has passed, or spuriously. */
static inline void futex_sleep(Futex *futex, uint32_t old, const struct timespec *limit) {
    futex->sleepers++;
    (void)syscall(SYS_futex, &futex->value, FUTEX_WAIT_PRIVATE, old, limit, NULL, 0);
    futex->sleepers--;
}

/* Call this after changing the value. */
static inline void futex_wake(Futex *futex) {
    if (futex->sleepers) {
        (void)syscall(SYS_futex, &futex->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    }
}
