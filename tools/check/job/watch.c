#include "watch.h"

#include <fenv.h>
#include <float.h>
#include <stdlib.h>

#include "fence.h"
#include "guard.h"
#include "jobs.h"

_Thread_local Watch watch;

int float_mode(void) {
    volatile float tiny = FLT_MIN;
    tiny = tiny / 4;
    tiny = tiny * 4;
    return 2 * fegetround() + (tiny == 0);
}

/* ---- Services ------------------------------------------------------------------------------ */

static _Atomic(__typeof__((OpResource){0}.alloc_cpu)) host_alloc_cpu;
static _Atomic(__typeof__((OpResource){0}.pattern_cache)) host_pattern_cache;

static void *alloc_cpu(OpResource *res, int64_t count, int64_t item_size) {
    const bool was_scratch = allocator.is_scratch;
    watch.used_scratch = allocator.is_scratch = true;
    void *block = host_alloc_cpu(res, count, item_size);
    allocator.is_scratch = was_scratch;
    return block;
}

static const void *pattern_cache(OpResource *res, const MXTensor *tensor, uint64_t tag,
                                 OpdockDeviceType where, int64_t count, int64_t item_size,
                                 OpdockCacheFill fill, void *arg) {
    const bool was_scratch = allocator.is_scratch;
    watch.used_cache = allocator.is_scratch = true;
    const void *bytes = host_pattern_cache(res, tensor, tag, where, count, item_size, fill, arg);
    allocator.is_scratch = was_scratch;
    return bytes;
}

/* ---- Hooks --------------------------------------------------------------------------------- */

/* The watched operator's user pointer is the original operator. Returns the call that it expects.
 */
static OpdockCall enter(const char *hook, const OpdockCall *call, const OpdockOpDef **op) {
    OpdockCall inner = *call;
    *op = call->user;
    inner.user = (*op)->user;
    journal->hook = hook;
    allocator.in_hook = true;
    return inner;
}

static OpdockStatus leave(OpdockStatus status) {
    journal->hook = NULL;
    allocator.in_hook = false;
    return status;
}

static OpdockStatus run_kernel(const char *name, OpdockHook hook, const OpdockCall *call,
                               OpResource *res) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter(name, call, &op);
    const int mode = float_mode();
    host_alloc_cpu = res->alloc_cpu;
    host_pattern_cache = res->pattern_cache;
    res->alloc_cpu = alloc_cpu;
    res->pattern_cache = pattern_cache;
    fence_raise(call, op, watch.mutated);

    const OpdockStatus status = hook(&inner, res);

    fence_lower();
    res->alloc_cpu = host_alloc_cpu;
    res->pattern_cache = host_pattern_cache;
    if (float_mode() != mode) {
        report(CHECK_FLOAT_MODE, "%s left the rounding or subnormal mode changed", name);
        job_end();
    }
    return leave(status);
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    return run_kernel("forward", watch.kernel->forward, call, res);
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    return run_kernel("backward", watch.kernel->backward, call, res);
}

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter("inferShape", call, &op);
    return leave(op->inferShape(&inner, res));
}

static OpdockStatus infer_type(const OpdockCall *call, OpResource *res) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter("inferType", call, &op);
    return leave(op->inferType(&inner, res));
}

static OpdockStatus infer_stype(const OpdockCall *call, OpResource *res) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter("inferSType", call, &op);
    const OpdockStatus status = op->inferSType(&inner, res);
    watch.picked_storage = status == OPDOCK_OK;
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        watch.picked[i] = call->outputs[i]->stype;
    }
    return leave(status);
}

static OpdockStatus create_state(const OpdockCall *call, OpResource *res, void **state) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter("createOpState", call, &op);
    return leave(op->createOpState(&inner, res, state));
}

static void destroy_state(void *state, void *user) {
    const OpdockOpDef *op = user;
    journal->hook = "destroyOpState";
    op->destroyOpState(state, op->user);
    journal->hook = NULL;
}

static OpdockStatus parse_attrs(OpdockSetup *setup, OpResource *res) {
    const OpdockOpDef *op = setup->user;
    setup->user = op->user;
    journal->hook = "parseAttrs";
    return leave(op->parseAttrs(setup, res));
}

OpdockPlugin *watch_operator(OpdockHost *host, const OpdockPluginDef *plugin,
                             const OpdockOpDef *op) {
    struct Watched {
        OpdockPluginDef plugin;
        OpdockOpDef op;
        OpdockKernelDef kernels[];
    } *watched = malloc(sizeof *watched + op->kernels_count * sizeof(OpdockKernelDef));
    if (!watched) {
        give_up("out of memory");
    }
    for (uint32_t i = 0; i < op->kernels_count; i++) {
        watched->kernels[i] = *OPDOCK_AT(op, kernels, i);
        watched->kernels[i].forward = forward;
        watched->kernels[i].backward = watched->kernels[i].backward ? backward : NULL;
    }
    watched->op = *op;
    watched->op.user = (void *)op;
    watched->op.kernels = watched->kernels;
    watched->op.kernels_stride = sizeof(OpdockKernelDef);
    watched->op.parseAttrs = op->parseAttrs ? parse_attrs : NULL;
    watched->op.inferShape = op->inferShape ? infer_shape : NULL;
    watched->op.inferType = op->inferType ? infer_type : NULL;
    watched->op.inferSType = op->inferSType ? infer_stype : NULL;
    watched->op.createOpState = op->createOpState ? create_state : NULL;
    watched->op.destroyOpState = op->destroyOpState ? destroy_state : NULL;
    watched->plugin = *plugin;
    watched->plugin.struct_size = sizeof(OpdockPluginDef);
    watched->plugin.ops = &watched->op;
    watched->plugin.ops_count = 1;
    watched->plugin.ops_stride = sizeof(OpdockOpDef);
    OpdockPlugin *made = NULL;
    REQUIRE(opdock_plugin_register, host, &watched->plugin, free, watched, &made);
    return made;
}
