/* The command and the Python package name the hook in which a plugin has crashed their process. */
#pragma once

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include <opdock/host.h>

static const int CRASH_SIGNALS[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
static const char *const CRASH_NAMES[] = {
    [SIGABRT] = "ABRT", [SIGBUS] = "BUS", [SIGFPE] = "FPE", [SIGILL] = "ILL", [SIGSEGV] = "SEGV"};
enum { NUM_CRASH_SIGNALS = sizeof CRASH_SIGNALS / sizeof *CRASH_SIGNALS };

/* A handler of those signals may call this. If its thread is in a hook, it writes a line to
 * standard error that ends with `advice`, which has at most 200 characters. */
static inline void crash_report(OpdockHost *host, int signal, const char *advice) {
    OpdockRunning running = {.struct_size = sizeof running};
    if (!host || !opdock_host_running(host, &running)) {
        return;
    }
    const char *const parts[] = {
        "opdock: ",   running.plugin, *running.op ? "." : "", running.op, " crashed in ",
        running.hook, " with SIG",    CRASH_NAMES[signal],    "; ",       advice,
        "\n"};
    char line[sizeof running + 256];
    char *end = line;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        end = stpcpy(end, parts[i]);
    }
    (void)!write(STDERR_FILENO, line, (size_t)(end - line));
}

/* Leaves a crash to the handler that came before. A fault recurs once this handler has returned,
 * and so that one sees its address. */
static inline void crash_pass_on(const siginfo_t *info, const struct sigaction *earlier) {
    (void)sigaction(info->si_signo, earlier, NULL);
    if (info->si_code <= 0) {
        (void)raise(info->si_signo);
    }
}
