/* Wraps an operator's hooks, to know which is running and what it does. */
#ifndef OPDOCK_CHECK_WATCH_H
#define OPDOCK_CHECK_WATCH_H

#include <stdbool.h>

#include <opdock/host.h>

/* What the hooks have done on this thread. */
typedef struct Watch {
    /* The one that is to run, as its plugin declared it: a hook cannot learn that from its call. */
    const OpdockKernelDef *kernel;
    uint64_t mutated; /* a bit for each input that it may write */
    bool used_scratch;
    bool used_cache;
    bool picked_storage; /* inferSType succeeded, with these for the outputs */
    OpdockStorage picked[OPDOCK_MAX_ARGS];
} Watch;

extern _Thread_local Watch watch;

/* Makes a plugin whose one operator is a watched `op`, which must outlive it. */
OpdockPlugin *watch_operator(OpdockHost *host, const OpdockPluginDef *plugin,
                             const OpdockOpDef *op);

/* Equal for two modes that round alike and treat subnormal numbers alike. */
int float_mode(void);

#endif
