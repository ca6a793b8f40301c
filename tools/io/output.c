#include "output.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define DRAFT_NAME ".opdock-XXXXXX"

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                    SIGXCPU, SIGXFSZ, SIGABRT, SIGSEGV};

typedef struct Output {
    struct Output *next;
    const char *path;
    Destination target;
    char draft[PATH_MAX + sizeof DRAFT_NAME];
} Output;

static _Atomic(Output *) unfinished;

/* It runs at exit too, since that is how libarchive answers some failed allocations. */
__attribute__((destructor)) static void remove_drafts(void) {
    for (const Output *output = unfinished; output; output = output->next) {
        unlink(output->draft);
    }
}

static void remove_and_die(int number) {
    remove_drafts();
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

/* Leaves alone any signal that is ignored, or that someone else handles. */
static void replace_handlers(sighandler_t from, sighandler_t to) {
    for (int i = 0; i < COUNT_OF(fatal_signals); i++) {
        struct sigaction current;
        if (sigaction(fatal_signals[i], NULL, &current) == 0 && current.sa_handler == from) {
            (void)signal(fatal_signals[i], to);
        }
    }
}

static OpdockStatus create_draft(Output *output, int *descriptor, OpdockError *error) {
    OPDOCK_TRY(destination_find(output->path, &output->target, error));
    (void)snprintf(output->draft, sizeof output->draft, "%s" DRAFT_NAME, output->target.folder);
    *descriptor = mkostemp(output->draft, O_CLOEXEC);
    if (*descriptor < 0) {
        return io_cannot(error, "create");
    }
    (void)fchmod(*descriptor, output->target.mode); /* Not every file system has permissions. */
    return OPDOCK_OK;
}

OpdockStatus output_open(const char *path, FILE **file, OpdockError *error) {
    Output *output = malloc(sizeof *output);
    if (!output) {
        return io_no_memory(error);
    }
    *output = (Output){.next = unfinished, .path = path};
    int descriptor = -1;
    const OpdockStatus status = create_draft(output, &descriptor, error);
    if (status != OPDOCK_OK) {
        free(output);
        return status;
    }
    unfinished = output;
    replace_handlers(SIG_DFL, remove_and_die);
    *file = fdopen(descriptor, "wb");
    if (!*file) {
        close(descriptor);
        return io_no_memory(error);
    }
    return OPDOCK_OK;
}

OpdockStatus output_close(FILE *file, OpdockStatus status, OpdockError *error) {
    if (status == OPDOCK_OK && (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0)) {
        status = io_cannot(error, "write");
    }
    (void)fclose(file);
    return status;
}

OpdockStatus outputs_finish(OpdockStatus status, OpdockError *error) {
    /* An interrupt between two renames would leave new weights beside an optimiser's old state. */
    sigset_t all;
    sigset_t before;
    (void)sigfillset(&all);
    (void)sigprocmask(SIG_BLOCK, &all, &before);
    for (Output *output = NULL; (output = unfinished); free(output)) {
        if (status == OPDOCK_OK && rename(output->draft, output->target.path) != 0) {
            status = io_locate(io_cannot(error, "write"), output->path, error);
        }
        if (status != OPDOCK_OK) {
            unlink(output->draft);
        }
        unfinished = output->next;
    }
    replace_handlers(remove_and_die, SIG_DFL);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}
