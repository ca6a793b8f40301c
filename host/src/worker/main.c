/* opdock-worker runs an isolated plugin for the library that started it. */
#include <fcntl.h>
#include <stdio.h>

#include "base/syscalls.h"
#include "keeper.h"
#include "kept.h"
#include "orders.h"

static int32_t is_cancelled(void *desk) {
    return (int32_t)((const Desk *)desk)->orders->cancels;
}

static OpdockStatus order_forget(Desk *desk) {
    for (uint64_t key = 0; (key = wire_int(&desk->order, 0));) {
        kept_forget(desk, key);
    }
    (void)desk_begin_reply(desk, REPLY_DONE);
    return OPDOCK_OK;
}

static void obey(Desk *desk, int64_t order) {
    OpdockError error;
    OpdockStatus status = order == ORDER_RUN     ? order_run(desk, &error)
                          : order == ORDER_INFER ? order_infer(desk, &error)
                          : order == ORDER_BIND  ? order_bind(desk, &error)
                          : order == ORDER_LOAD  ? order_load(desk, &error)
                                                 : order_forget(desk);
    if (status == OPDOCK_OK && desk->reply.broken) {
        status = FAIL(&error, OPDOCK_UNSUPPORTED,
                      "its descriptor takes more than the %d MiB that can leave a worker",
                      MESSAGE_BYTES >> 20);
    }
    if (status != OPDOCK_OK) {
        error.code = status;
        wire_error(desk_begin_reply(desk, REPLY_FAILED), &error);
    }
    (void)fflush(NULL); /* a worker is killed with its host, and then flushes nothing */
    desk_post_reply(desk);
}

int main(int argc, char **argv) {
    if (argc != 3 || strcmp(argv[1], CHANNEL_VERSION) != 0) {
        (void)fputs("opdock-worker: only libopdock " OPDOCK_RELEASE " can start this program; "
                    "after an upgrade, restart the programs that use opdock\n",
                    stderr);
        return 2;
    }
    close_files_from(WORKER_SOCKET + 1); /* the host's pipes must not stay open */
    (void)fcntl(WORKER_SOCKET, F_SETFD, FD_CLOEXEC);
    keeper_start((pid_t)strtol(argv[2], NULL, 10));
    (void)setvbuf(stdout, NULL, _IOLBF, 0); /* a worker may be killed at any time */

    static Desk desk;
    /* Each order names its instruction set, and the desk frees idle memory with no thread. */
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .isa = "baseline",
                                       .context = &desk,
                                       .pool_idle_ms = -1,
                                       .interrupted = is_cancelled};
    if (opdock_host_create(&options, &desk.host, NULL) != OPDOCK_OK) {
        return EXIT_FAILURE;
    }
    desk_open(&desk);
    for (int64_t order = 0; (order = desk_take_order(&desk, true)) != ORDER_QUIT;) {
        obey(&desk, order);
    }
    kept_forget_all(&desk);
    opdock_plugin_release(desk.plugin);
    opdock_host_release(desk.host);
    return EXIT_SUCCESS;
}
