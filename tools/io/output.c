#include "output.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "error.h"

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                    SIGXCPU, SIGXFSZ, SIGABRT, SIGSEGV};

typedef struct Output {
    struct Output *next;
    const char *path;
    char target[PATH_MAX]; /* `path`, or where its link points */
    char draft[PATH_MAX];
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
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        struct sigaction current;
        if (sigaction(fatal_signals[i], NULL, &current) == 0 && current.sa_handler == from) {
            (void)signal(fatal_signals[i], to);
        }
    }
}

/* The permissions that writing to `target` directly would leave it with. */
static OpdockStatus find_mode(const char *target, mode_t *mode, OpdockError *error) {
    struct stat existing;
    if (stat(target, &existing) != 0) {
        const mode_t mask = umask(0);
        umask(mask);
        *mode = DEFFILEMODE & ~mask;
        return errno == ENOENT ? OPDOCK_OK : io_cannot(error, "create");
    }
    *mode = existing.st_mode & ACCESSPERMS;
    if (!S_ISREG(existing.st_mode)) {
        return io_fail(error, OPDOCK_INVALID, "cannot replace what is not a regular file");
    }
    return access(target, W_OK) == 0 ? OPDOCK_OK : io_cannot(error, "replace");
}

static OpdockStatus create_draft(Output *output, int *descriptor, OpdockError *error) {
    if (!realpath(output->path, output->target)) {
        if (errno == ENOMEM) {
            return io_no_memory(error);
        }
        (void)snprintf(output->target, sizeof output->target, "%s", output->path);
    }
    mode_t mode = 0;
    OPDOCK_TRY(find_mode(output->path, &mode, error));
    const int folder_length = (int)(basename(output->target) - output->target);
    (void)snprintf(output->draft, sizeof output->draft, "%.*s.opdock-XXXXXX", folder_length,
                   output->target);
    *descriptor = mkostemp(output->draft, O_CLOEXEC);
    if (*descriptor < 0) {
        return io_cannot(error, "create");
    }
    (void)fchmod(*descriptor, mode); /* not every file system has permissions */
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
    for (Output *output = NULL; (output = unfinished); free(output)) {
        if (status == OPDOCK_OK && rename(output->draft, output->target) != 0) {
            status = io_locate(io_cannot(error, "write"), output->path, error);
        }
        if (status != OPDOCK_OK) {
            unlink(output->draft);
        }
        unfinished = output->next;
    }
    replace_handlers(remove_and_die, SIG_DFL);
    return status;
}
