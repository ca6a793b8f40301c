/* These functions open shared libraries, with the checks that dlopen() lacks. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include <opdock/host.h>

/* This holds a path, with room for library_open() to spell it anew. */
enum { LIBRARY_NAME_BYTES = PATH_MAX + 2 * 64 + 2 };

/* Refuses a file that is not a whole shared library for this machine. dlopen() would die of SIGBUS
 * on a truncated one, and say that a foreign one does not exist. */
OpdockStatus library_check_file(int file, OpdockError *error);

/* Opens `file`, whose absolute `path` has no dollar sign, and binds every symbol. *is_new says
 * whether this call loaded it. */
OpdockStatus library_open(const char *path, const struct stat *file, void **library, bool *is_new,
                          OpdockError *error);

/* Returns what the library itself exports, or NULL. dlsym() would search its dependencies too. */
void *library_symbol(void *library, const char *name);
