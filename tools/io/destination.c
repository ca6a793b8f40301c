#include "destination.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_LINKS 40 /* Linux follows as many. */

static bool join(char joined[PATH_MAX], const char *start, const char *end) {
    errno = ENAMETOOLONG;
    return snprintf(joined, PATH_MAX, "%s%s", start, end) < PATH_MAX;
}

/* Sets the folder and the path, or else errno. realpath() would stop at a dangling link. */
static bool follow_links(const char *path, Destination *destination) {
    char link[PATH_MAX];
    strcpy(destination->folder, "./");
    for (int i = 0; i <= MAX_LINKS; i++, path = link) {
        if (!join(destination->path, *path == '/' ? "" : destination->folder, path)) {
            return false;
        }
        (void)snprintf(destination->folder, PATH_MAX, "%.*s",
                       (int)(basename(destination->path) - destination->path), destination->path);
        const ssize_t length = readlink(destination->path, link, sizeof link - 1);
        if (length < 0) {
            return errno == EINVAL || errno == ENOENT;
        }
        link[length] = '\0';
    }
    errno = ELOOP;
    return false;
}

OpdockStatus destination_find(const char *path, Destination *destination, OpdockError *error) {
    struct stat existing;
    if (stat(path, &existing) == 0) {
        destination->mode = existing.st_mode & ACCESSPERMS;
        if (!S_ISREG(existing.st_mode)) {
            return io_fail(error, OPDOCK_INVALID, "cannot replace what is not a regular file");
        }
        if (access(path, W_OK) != 0) {
            return io_cannot(error, "replace");
        }
    } else if (errno == ENOENT && *path) {
        const mode_t mask = umask(0);
        umask(mask);
        destination->mode = DEFFILEMODE & ~mask;
    } else {
        return io_cannot(error, "create");
    }
    return follow_links(path, destination) && access(destination->folder, W_OK) == 0
               ? OPDOCK_OK
               : io_cannot(error, "create");
}

static bool is_same_inode(const char *one, const char *other) {
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Only the file system knows whether it ignores letter case, so this asks it in a spare folder. */
static bool is_same_name(const char *folder, const char *one, const char *other) {
    char spare[PATH_MAX];
    char first[PATH_MAX];
    char second[PATH_MAX];
    if (strcmp(one, other) == 0) {
        return true;
    }
    if (!join(spare, folder, ".opdock-XXXXXX") || !mkdtemp(spare)) {
        return false;
    }
    bool same = false;
    if (join(first, spare, one) && join(second, spare, other) && mkdir(first, S_IRWXU) == 0) {
        same = access(second, F_OK) == 0;
        (void)rmdir(first);
    }
    (void)rmdir(spare);
    return same;
}

bool is_same_file(const char *one, const char *other) {
    if (access(one, F_OK) == 0 || access(other, F_OK) == 0) {
        return is_same_inode(one, other);
    }
    Destination a;
    Destination b;
    return follow_links(one, &a) && follow_links(other, &b) && is_same_inode(a.folder, b.folder) &&
           is_same_name(a.folder, strrchr(a.path, '/'), strrchr(b.path, '/'));
}
