/* A loaded operator, and one call of it. These run in jobs. */
#ifndef OPDOCK_CHECK_CALL_H
#define OPDOCK_CHECK_CALL_H

#include "check/job/device.h"
#include "check/job/journal.h"
#include "samples/draft.h"

/* A host with the checker's allocator and one thread, and an operator whose hooks are watched. */
typedef struct Rig {
    OpdockHost *host;
    OpdockPlugin *loaded;
    OpdockPlugin *watched;
    const OpdockOpDef *op; /* as its plugin declared it */
    Device device;         /* whose kernels its calls choose */
} Rig;

/* `isa` caps the instruction set, unless it is NULL. */
void rig_open(Rig *rig, const char *path, const char *op_name, const char *isa);
void rig_close(Rig *rig);

/* Load and release a plugin, and tell the journal so. */
OpdockStatus load_plugin(OpdockHost *host, const char *path, OpdockPlugin **plugin,
                         OpdockError *error);
void unload_plugin(OpdockPlugin *plugin);

typedef struct Call {
    const Rig *rig;
    const Draft *draft;
    OpdockBinding *binding;
    const OpdockOpDef *op; /* as bound */
    int kernel;            /* the place of the one that inference chose */
    OpdockIsa isa;
    uint64_t random_key;
    bool forward_only;                       /* since backward has refused it */
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];   /* outlines, until call_draw() */
    OpdockTensor *inferred[OPDOCK_MAX_ARGS]; /* an outline of each output */
} Call;

/* Binds the draft and runs inference. The call needs closing even after a failure. */
OpdockStatus call_open(Call *call, const Rig *rig, const Draft *draft, OpdockError *error);
void call_close(Call *call);

void call_draw(Call *call, Random *random);

/* Opens a call with the inputs and key of `like`, but perhaps another rig or draft. */
OpdockStatus call_open_like(Call *call, const Rig *rig, const Draft *draft, const Call *like,
                            OpdockError *error);

static inline const OpdockKernelDef *call_kernel(const Call *call) {
    return OPDOCK_AT(call->rig->op, kernels, call->kernel);
}

void release_tensors(OpdockTensor **tensors);

/* The check that the host's complaint about a plugin belongs to. */
Check check_for_complaint(const OpdockError *complaint, Check otherwise);

#endif
