/* The libraries that the hosts of this process have loaded. Their code runs from memory that no
 * change to a file can reach. */
#pragma once

#include <opdock/host.h>

/* A dlopen() handle to the bytes that are now at an absolute path, with every symbol bound. */
OpdockStatus loaded_open(const char *path, void **library, OpdockError *error);
void loaded_close(void *library);
