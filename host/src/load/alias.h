/* An alias is another name for a library whose own path will not do for dlopen(). That function
 * expands $LIB, $ORIGIN and $PLATFORM, with no way to quote them, and it mistakes a file that was
 * overwritten in place for the one that it has loaded already. */
#pragma once

#include "library.h"

/* A library's name under /proc refers to these file descriptors, each of which may be -1. A
 * debugger reads symbols through that name, so they stay open while the library is loaded. */
typedef struct Alias {
    int folder;
    int copy;
} Alias;

#define NO_ALIAS ((Alias){-1, -1})

/* Writes a name for the folder of `path` that has no dollar sign, and ends with a slash. */
OpdockStatus alias_folder(Alias *alias, const char *path, char folder[PATH_MAX],
                          OpdockError *error);

/* Loads a private copy of `file`, which is `name` in that `folder`. */
OpdockStatus alias_open_copy(Alias *alias, int file, const char *folder, const char *name,
                             void **library, OpdockError *error);

void alias_close(const Alias *alias);
