#include "watch.h"

#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "guard.h"
#include "jobs.h"

/* An access below this address went through a null pointer. */
#define NEAR_NULL ((uintptr_t)1 << 22)

_Thread_local Watch watch;

/* The kernel's call, for whichever of its threads faults. */
static _Atomic(const OpdockCall *) running;
static _Atomic(const OpdockOpDef *) running_op;

int float_mode(void) {
    volatile float tiny = FLT_MIN;
    tiny = tiny / 4;
    tiny = tiny * 4;
    return 2 * fegetround() + (tiny == 0);
}

/* ---- Naming memory ------------------------------------------------------------------------- */

typedef enum Role { INPUT, OUTPUT, OUTPUT_GRAD, INPUT_GRAD, NUM_ROLES } Role;

/* Returns false past the last argument in that role. *tensor may be NULL. */
static bool argument(const OpdockCall *call, Role role, uint32_t i, const MXTensor **tensor) {
    const MXTensor *const *const lists[] = {call->inputs, (const MXTensor *const *)call->outputs,
                                            call->output_grads,
                                            (const MXTensor *const *)call->input_grads};
    const uint32_t count =
        role == INPUT || role == INPUT_GRAD ? call->num_inputs : call->num_outputs;
    *tensor = lists[role] && i < count ? lists[role][i] : NULL;
    return lists[role] && i < count;
}

static void name_argument(Role role, uint32_t i, const char *part, char *name, size_t room) {
    const OpdockOpDef *op = running_op;
    const bool is_input = role == INPUT || role == INPUT_GRAD;
    const char *gradient = role >= OUTPUT_GRAD ? "the gradient of " : "";
    if (i < (is_input ? op->inputs_count : op->outputs_count)) {
        set_text(name, room, "%s%s%s", part, gradient,
                 (is_input ? OPDOCK_AT(op, inputs, i) : OPDOCK_AT(op, outputs, i))->name);
    } else {
        set_text(name, room, "%s%s%s %u", part, gradient, is_input ? "input" : "output", i);
    }
}

/* Names a block, and returns the size of its elements, or 0 if it belongs to no argument. */
static int64_t name_block(const GuardedBlock *block, char *name, size_t room) {
    const OpdockCall *call = running;
    const MXTensor *tensor = NULL;
    for (Role role = 0; call && role < NUM_ROLES; role++) {
        for (uint32_t i = 0; argument(call, role, i, &tensor); i++) {
            const MXSparse *pattern = tensor ? tensor->sparse : NULL;
            if (tensor && tensor->data == block->start) {
                name_argument(role, i, "", name, room);
                return OPDOCK_DTYPE_BYTES(tensor->dtype);
            }
            const char *part = !pattern                            ? NULL
                               : pattern->indptr == block->start   ? "indptr of "
                               : pattern->indices == block->start  ? "indices of "
                               : pattern->edge_ids == block->start ? "edge_ids of "
                                                                   : NULL;
            if (part) {
                name_argument(role, i, part, name, room);
                return OPDOCK_DTYPE_BYTES(pattern->index_dtype);
            }
        }
    }
    set_text(name, room, block->is_scratch ? "scratch" : "a tensor");
    return 0;
}

static void explain_block(const GuardedBlock *block, const char *address, const char *verb) {
    char name[TENSOR_NAME_BYTES];
    char what[512];
    const int64_t element_size = name_block(block, name, sizeof name);
    const int64_t size = element_size ? element_size : 1;
    const int64_t offset = address - block->start;
    const int64_t element = (offset - (offset < 0 ? size - 1 : 0)) / size;
    const Check check = !block->is_live                                ? CHECK_USE_AFTER_RELEASE
                        : offset < 0 || (size_t)offset >= block->bytes ? CHECK_OUT_OF_BOUNDS
                                                                       : CHECK_INPUT_CHANGED;
    SET_TEXT(what, "%s %s %" PRId64 " of %s, which ", verb, element_size ? "element" : "byte",
             element, name);
    if (check == CHECK_OUT_OF_BOUNDS) {
        ADD_TEXT(what, "has %" PRId64, (int64_t)block->bytes / size);
    } else {
        ADD_TEXT(what,
                 check == CHECK_INPUT_CHANGED ? "is read-only" : "had been moved or released");
    }
    Finding *finding = report_death(check, what);
    SET_TEXT(finding->tensor, "%s", name);
    finding->has_element = true;
    finding->element = element;
}

/* Lists the arguments that the kernel got as NULL, or with no values. Returns whether values were
 * withheld from backward. */
static bool list_nulls(const OpdockCall *call, char *list, size_t room) {
    const MXTensor *tensor = NULL;
    bool withheld = false;
    for (Role role = INPUT; role <= OUTPUT; role++) {
        for (uint32_t i = 0; argument(call, role, i, &tensor); i++) {
            if (!tensor || !tensor->data) {
                const char *before = *list ? ", " : "; it was given none for ";
                name_argument(role, i, before, list + strlen(list), room - strlen(list));
                withheld |= tensor && call->input_grads && tensor->dtype != OPDOCK_BOOL;
            }
        }
    }
    return withheld;
}

void watch_explain_access(const void *address, const char *verb) {
    const GuardedBlock *block = guard_find(address);
    char what[768];
    if (block) {
        explain_block(block, address, verb);
    } else if ((uintptr_t)address < NEAR_NULL) {
        char nulls[512] = "";
        const bool withheld = running && list_nulls(running, nulls, sizeof nulls);
        SET_TEXT(what, "%s values through a null or wild pointer%s", verb,
                 journal->blame == CHECK_CRASH ? nulls : "");
        report_death(withheld ? CHECK_UNREAD : CHECK_CRASH, what);
    } else {
        SET_TEXT(what, "%s the inaccessible address %p", verb, address);
        report_death(CHECK_CRASH, what);
    }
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

static void freeze_inputs(const OpdockCall *call, bool frozen) {
    const bool is_backward = call->input_grads != NULL;
    const MXTensor *tensor = NULL;
    for (Role role = INPUT; role <= (is_backward ? OUTPUT_GRAD : INPUT); role++) {
        for (uint32_t i = 0; argument(call, role, i, &tensor); i++) {
            if (tensor && (is_backward || !(watch.mutated >> i & 1))) {
                guard_freeze(tensor->data, frozen);
            }
            if (tensor && tensor->sparse) {
                guard_freeze(tensor->sparse->indptr, frozen);
                guard_freeze(tensor->sparse->indices, frozen);
                guard_freeze(tensor->sparse->edge_ids, frozen);
            }
        }
    }
}

static OpdockStatus run_kernel(const char *name, OpdockHook hook, const OpdockCall *call,
                               OpResource *res) {
    const OpdockOpDef *op = NULL;
    const OpdockCall inner = enter(name, call, &op);
    const int mode = float_mode();
    running = call;
    running_op = op;
    host_alloc_cpu = res->alloc_cpu;
    host_pattern_cache = res->pattern_cache;
    res->alloc_cpu = alloc_cpu;
    res->pattern_cache = pattern_cache;
    if (allocator.plan.freezes_inputs) {
        freeze_inputs(call, true);
    }

    const OpdockStatus status = hook(&inner, res);

    if (allocator.plan.freezes_inputs) {
        freeze_inputs(call, false);
    }
    res->alloc_cpu = host_alloc_cpu;
    res->pattern_cache = host_pattern_cache;
    const char *damage = allocator.plan.side == GUARD_NONE ? NULL : guard_find_damage();
    if (damage) {
        explain_block(guard_find(damage), damage, "wrote");
        job_end();
    }
    if (float_mode() != mode) {
        report(CHECK_FLOAT_MODE, "%s left the rounding or subnormal mode changed", name);
        job_end();
    }
    running = NULL;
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
