/* The state of a stateful operator: one for each binding and device, used by one call at a time. */
#ifndef OPDOCK_HOST_STATE_H
#define OPDOCK_HOST_STATE_H

#include "frame/frame.h"

/* Runs a kernel's hook with the state, which it creates first if need be. */
OpdockStatus state_run(Frame *frame, OpdockHook hook, const char *name);

static inline OpdockStatus run_kernel(Frame *frame, OpdockHook hook, const char *name) {
    return UNLIKELY(frame->binding->op.createOpState) ? state_run(frame, hook, name)
                                                      : frame_run_hook(frame, hook, name);
}

void states_destroy(OpdockBinding *binding);

#endif
