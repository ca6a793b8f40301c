/* The oldest glibc that opdock serves knows none of these calls. Their numbers are the same on
 * x86-64 and aarch64. */
#pragma once

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns a pidfd, which unlike a number can never stand for another process. */
static inline int handle_open(pid_t pid) {
    enum { PIDFD_OPEN = 434 };
    return (int)syscall(PIDFD_OPEN, pid, 0);
}

static inline void handle_kill(int handle) {
    enum { PIDFD_SEND_SIGNAL = 424 };
    (void)syscall(PIDFD_SEND_SIGNAL, handle, SIGKILL, NULL, 0);
}

static inline int handle_wait(int handle, siginfo_t *end, int options) {
    enum { BY_PIDFD = 3 };
    return waitid((idtype_t)BY_PIDFD, (id_t)handle, end, options);
}

/* Linux has one call for this only since 5.9. */
static inline void close_files_from(int first) {
    enum { CLOSE_RANGE = 436 };
    if (syscall(CLOSE_RANGE, first, ~0U, 0) != 0) {
        for (long file = sysconf(_SC_OPEN_MAX) - 1; file >= first; file--) {
            (void)close((int)file);
        }
    }
}
