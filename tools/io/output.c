#include "output.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "error.h"

static const int fatal_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
static char unfinished[PATH_MAX];

static void remove_and_die(int number) {
    unlink(unfinished);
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

static OpdockStatus create(Output *output, OpdockError *error) {
    if (!realpath(output->path, output->target)) {
        (void)snprintf(output->target, sizeof output->target, "%s", output->path);
    }
    mode_t mode = 0;
    OPDOCK_TRY(find_mode(output->path, &mode, error));
    const int folder_length = (int)(basename(output->target) - output->target);
    (void)snprintf(unfinished, sizeof unfinished, "%.*s.opdock-XXXXXX", folder_length,
                   output->target);
    const int descriptor = mkostemp(unfinished, O_CLOEXEC);
    if (descriptor < 0) {
        return io_cannot(error, "create");
    }
    replace_handlers(SIG_DFL, remove_and_die);
    (void)fchmod(descriptor, mode); /* not every file system has permissions */
    output->file = fdopen(descriptor, "wb");
    if (!output->file) {
        close(descriptor);
        output_abandon(output);
        return io_no_memory(error);
    }
    return OPDOCK_OK;
}

OpdockStatus output_open(Output *output, const char *path, OpdockError *error) {
    *output = (Output){.path = path};
    return io_locate(create(output, error), path, error);
}

OpdockStatus output_commit(Output *output, OpdockError *error) {
    FILE *file = output->file;
    if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0 ||
        rename(unfinished, output->target) != 0) {
        const OpdockStatus status = io_cannot(error, "write");
        output_abandon(output);
        return io_locate(status, output->path, error);
    }
    (void)fclose(file);
    replace_handlers(remove_and_die, SIG_DFL);
    return OPDOCK_OK;
}

void output_abandon(Output *output) {
    if (output->file) {
        (void)fclose(output->file);
    }
    unlink(unfinished);
    replace_handlers(remove_and_die, SIG_DFL);
}
