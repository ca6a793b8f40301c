#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/syscalls.h"

enum { PATIENCE_SECONDS = 5 };

/* In a session of its own, the worker gets no Ctrl-C from the terminal. Returns an errno. */
static int spawn(const char *program, int socket, pid_t *pid) {
    char host[16];
    (void)snprintf(host, sizeof host, "%d", getpid());
    char *const words[] = {(char *)program, CHANNEL_VERSION, host, NULL};
    sigset_t all;
    sigset_t none;
    (void)sigfillset(&all);
    (void)sigemptyset(&none);
    posix_spawnattr_t attributes;
    (void)posix_spawnattr_init(&attributes);
    (void)posix_spawnattr_setsigdefault(&attributes, &all);
    (void)posix_spawnattr_setsigmask(&attributes, &none);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
                                                    POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t actions;
    (void)posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, socket, WORKER_SOCKET);
    failure = failure ?: posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    failure = failure ?: posix_spawn(pid, program, &actions, &attributes, words, environ);
    (void)posix_spawn_file_actions_destroy(&actions);
    (void)posix_spawnattr_destroy(&attributes);
    return failure;
}

OpdockStatus process_start(const char *program, Process *process, OpdockError *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return FAIL(error, OPDOCK_FAILED, "there is no socket for a worker: %m");
    }
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    (void)setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    pid_t pid = 0;
    int failure = spawn(program, ends[1], &pid);
    (void)close(ends[1]);
    *process = (Process){ends[0], failure ? -1 : handle_open(pid)};
    if (process->handle >= 0) {
        return OPDOCK_OK;
    }
    const bool started = !failure;
    failure = failure ?: errno;
    (void)shutdown(ends[0], SHUT_RDWR);
    (void)close(ends[0]);
    if (started) {
        (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    }
    errno = failure;
    return FAIL(error, failure == ENOMEM ? OPDOCK_NO_MEMORY : OPDOCK_FAILED,
                "the worker %s cannot be %s: %m", program,
                started ? "watched, which takes Linux 5.4" : "started");
}

bool process_send(const Process *process, Note note, int file) {
    return note_send(process->socket, note, file);
}

/* The process that the host starts is the worker's keeper, which reports the worker's end. If the
 * keeper itself ends, the system kills the worker. */
Note process_receive(const Process *process, int milliseconds) {
    struct pollfd watched[] = {{.fd = process->socket, .events = POLLIN},
                               {.fd = process->handle, .events = POLLIN}};
    Note note = {.kind = NOTE_WAKE};
    if (poll(watched, COUNT_OF(watched), milliseconds) <= 0 ||
        (watched[0].revents && note_receive(process->socket, &note, NULL))) {
        return note;
    }
    siginfo_t end = {0};
    (void)poll(&watched[1], 1, 1000);
    (void)handle_wait(process->handle, &end, WEXITED | WNOHANG | WNOWAIT);
    return end.si_code == CLD_EXITED && end.si_status
               ? (Note){.kind = NOTE_EXITED, .number = end.si_status}
               : (Note){.kind = NOTE_KILLED, .number = SIGKILL};
}

/* Unlike close(), shutdown() tells the keeper even if a forked child has the socket too. */
void process_end(const Process *process) {
    (void)shutdown(process->socket, SHUT_RDWR);
    struct pollfd keeper = {.fd = process->handle, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&keeper, 1, PATIENCE_SECONDS * 1000)) <= 0) {
        handle_kill(process->handle);
    }
    siginfo_t end;
    (void)TEMP_FAILURE_RETRY(handle_wait(process->handle, &end, WEXITED));
    (void)close(process->socket);
    (void)close(process->handle);
}
