/* An adapter describes a library that was written for another host (see OpdockAdapterEntry). */
#pragma once

#include <opdock/host.h>

/* Asks the adapters in `folder`, in the order of their names, to describe an open library. */
OpdockStatus adapt_library(const char *folder, void *library, const OpdockPluginDef **def,
                           OpdockError *error);
