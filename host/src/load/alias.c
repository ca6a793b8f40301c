#include "alias.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/error.h"

/* The name has the process's number, since to a debugger /proc/self is the debugger. */
static OpdockStatus name_descriptor(int descriptor, const char *suffix, char name[PATH_MAX],
                                    OpdockError *error) {
    char process[32] = "";
    if (readlink("/proc/self", process, sizeof process - 1) < 0) {
        return FAIL(error, OPDOCK_FAILED,
                    "it has to be opened through /proc, which cannot be read (%m); copy it to a "
                    "new path that has no '$'");
    }
    (void)snprintf(name, PATH_MAX, "/proc/%s/fd/%d%s", process, descriptor, suffix);
    return OPDOCK_OK;
}

OpdockStatus alias_folder(Alias *alias, const char *path, char folder[PATH_MAX],
                          OpdockError *error) {
    (void)snprintf(folder, PATH_MAX, "%.*s", (int)(strrchr(path, '/') + 1 - path), path);
    if (!strchr(folder, '$')) {
        return OPDOCK_OK;
    }
    alias->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return alias->folder < 0 ? FAIL(error, OPDOCK_FAILED, "its folder cannot be opened: %m")
                             : name_descriptor(alias->folder, "/", folder, error);
}

static OpdockStatus copy_file(int file, int *copy, OpdockError *error) {
    *copy = memfd_create("opdock-plugin", MFD_CLOEXEC);
    ssize_t sent = *copy < 0 ? -1 : 1;
    for (off_t offset = 0; sent > 0;) {
        sent = sendfile(*copy, file, &offset, 1 << 30);
    }
    return sent == 0         ? library_check_file(*copy, error)
           : errno == ENOMEM ? out_of_memory(error)
                             : FAIL(error, OPDOCK_FAILED, "it cannot be copied into memory: %m");
}

/* Returns whether the name under which a library is loaded can matter: to the loader for $ORIGIN,
 * to the library itself through dladdr(), or to an adapter. */
static bool name_may_matter(int copy, size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, copy, 0);
    if (bytes == MAP_FAILED) {
        return true;
    }
    const bool may = memmem(bytes, size, "ORIGIN", strlen("ORIGIN")) ||
                     memmem(bytes, size, "dladdr", strlen("dladdr")) ||
                     !memmem(bytes, size, "opdock_plugin", strlen("opdock_plugin"));
    (void)munmap(bytes, size);
    return may;
}

static bool make_link(const char *target, const char *folder, const char *name, ino_t inode,
                      char link[PATH_MAX]) {
    if (snprintf(link, PATH_MAX, "%s%.200s.opdock-%d-%ju", folder, name, getpid(),
                 (uintmax_t)inode) >= PATH_MAX) {
        return false;
    }
    for (char *dollar = link; (dollar = strchr(dollar, '$'));) {
        *dollar = '_';
    }
    return symlink(target, link) == 0;
}

/* $ORIGIN is the folder in the name that dlopen() got. So the copy is opened through a link beside
 * the original, which lasts for that one call. */
OpdockStatus alias_open_copy(Alias *alias, int file, const char *folder, const char *name,
                             void **library, OpdockError *error) {
    char target[PATH_MAX];
    char link[PATH_MAX];
    struct stat about = {0};
    OPDOCK_TRY(copy_file(file, &alias->copy, error));
    OPDOCK_TRY(name_descriptor(alias->copy, "", target, error));
    (void)fstat(alias->copy, &about);
    const bool wants_link = name_may_matter(alias->copy, about.st_size);
    const bool has_link = wants_link && make_link(target, folder, name, about.st_ino, link);
    const OpdockStatus status =
        library_open(has_link ? link : target, &about, library, &(bool){false}, error);
    if (has_link) {
        (void)unlink(link);
    } else if (wants_link && status == OPDOCK_BAD_PLUGIN) {
        error_append(error,
                     "; it had to be loaded from a copy, which has no $ORIGIN unless its "
                     "folder can be written, so install it under a new name that has no '$'");
    }
    return status;
}

void alias_close(const Alias *alias) {
    if (alias->folder >= 0) {
        (void)close(alias->folder);
    }
    if (alias->copy >= 0) {
        (void)close(alias->copy);
    }
}
