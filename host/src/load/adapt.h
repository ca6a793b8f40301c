/* Libraries written for other hosts, which adapters describe (see OpdockAdapterEntry). */
#pragma once

#include <opdock/host.h>

/* The descriptor that the first adapter in `folder`, by name, gives for an open library. */
OpdockStatus adapt_library(const char *folder, void *library, const OpdockPluginDef **def,
                           OpdockError *error);
