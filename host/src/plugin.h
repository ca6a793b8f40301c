/* A plugin that the host has accepted, from a file or from memory. */
#ifndef OPDOCK_HOST_PLUGIN_H
#define OPDOCK_HOST_PLUGIN_H

#include "descriptor.h"

struct OpdockPlugin {
    References references;
    OpdockHost *host;
    Descriptor descriptor;
    /* Marks what it stores in pattern caches. Patterns outlive plugins and pass between hosts, so
     * neither an address nor a counter would tell this load from every other; this is random. */
    uint64_t cache_key;
    char *path; /* owned */
    void (*release)(void *context);
    void *context;
};

#endif
