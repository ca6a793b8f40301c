/* A destination is where a write to a path would land, whether or not a file is there yet. */
#ifndef OPDOCK_IO_DESTINATION_H
#define OPDOCK_IO_DESTINATION_H

#include <limits.h>
#include <sys/stat.h>

#include "error.h"

typedef struct Destination {
    char folder[PATH_MAX]; /* It ends in a slash. */
    char path[PATH_MAX];   /* This is in `folder`, and is no symbolic link. */
    mode_t mode;           /* A direct write would leave the file with these permissions. */
} Destination;

/* Follows symbolic links as the shell does, even to a file that does not exist. It fails unless a
 * regular file can be made or replaced there. */
OpdockStatus destination_find(const char *path, Destination *destination, OpdockError *error);

/* Says whether two paths name one file, by any spelling or link, or would once it is written. */
bool is_same_file(const char *one, const char *other);

#endif
