/* Opening shared libraries, with the care that dlopen() does not take. */
#ifndef OPDOCK_HOST_LIBRARY_H
#define OPDOCK_HOST_LIBRARY_H

#include <opdock/host.h>

/* Refuses a file that is not a whole shared library for this machine. dlopen() would die of SIGBUS
 * on a truncated one, and say that a foreign one does not exist. */
OpdockStatus library_check_file(int file, OpdockError *error);

/* A dlopen() handle to the file that is now at an absolute path, with every symbol bound. */
OpdockStatus library_open(const char *path, void **library, OpdockError *error);

/* What the library itself exports, or NULL. dlsym() would search its dependencies too. */
void *library_symbol(void *library, const char *name);

#endif
