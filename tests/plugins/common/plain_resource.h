/* An OpResource for testing plugins/common without a host. Its blocks have the exact size and start
 * out as junk, and its loops run their chunks in a scrambled order, as varying workers. */
#ifndef OPDOCK_TESTS_PLAIN_RESOURCE_H
#define OPDOCK_TESTS_PLAIN_RESOURCE_H

#include <opdock/plugin.h>

typedef struct PlainResource {
    OpResource table;
    int num_blocks;
    int blocks_left; /* allocations that will still succeed */
    void *blocks[256];
} PlainResource;

PlainResource plain_resource(int32_t workers);

/* Frees every block. The resource can be used again. */
void plain_resource_clear(PlainResource *resource);

#endif
