#include "keeper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/syscalls.h"
#include "wire/channel.h"

/* The group has whatever the plugin started. Until it is waited for, no other can get its number.
 */
static Note end_worker(pid_t worker) {
    int status = 0;
    (void)kill(-worker, SIGKILL);
    (void)kill(worker, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(worker, &status, 0));
    return WIFSIGNALED(status) ? (Note){.kind = NOTE_KILLED, .number = WTERMSIG(status)}
                               : (Note){.kind = NOTE_EXITED, .number = WEXITSTATUS(status)};
}

/* A pidfd stands for the whole host, whereas PR_SET_PDEATHSIG would follow one of its threads. */
static void keep(int host, pid_t worker) {
    struct pollfd watched[] = {{.fd = host, .events = POLLIN},
                               {.fd = WORKER_SOCKET, .events = POLLRDHUP},
                               {.fd = handle_open(worker), .events = POLLIN}};
    if (watched[2].fd >= 0) {
        (void)TEMP_FAILURE_RETRY(poll(watched, 3, -1));
    }
    (void)note_send(WORKER_SOCKET, end_worker(worker), -1);

    /* The host may go on sending until it has read that. */
    watched[1].events = POLLIN;
    Note note;
    while (TEMP_FAILURE_RETRY(poll(watched, 2, -1)) > 0 && !watched[0].revents &&
           note_receive(WORKER_SOCKET, &note, NULL)) {
    }
}

void keeper_start(pid_t host) {
    const pid_t keeper = getpid();
    const int handle = handle_open(host);
    const pid_t worker = handle >= 0 && getppid() == host ? fork() : -1;
    if (worker < 0) {
        _exit(EXIT_FAILURE);
    }
    (void)setpgid(worker, 0);
    if (worker) {
        (void)prctl(PR_SET_NAME, "opdock-keeper");
        keep(handle, worker);
        _exit(EXIT_SUCCESS);
    }
    (void)close(handle);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != keeper) {
        _exit(EXIT_FAILURE);
    }
}
