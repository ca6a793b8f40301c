#include "fence.h"

#include <inttypes.h>
#include <string.h>

#include "guard.h"
#include "jobs.h"

/* An access below this address went through a null pointer. */
#define NEAR_NULL ((uintptr_t)1 << 22)

/* The kernel's call, for whichever of its threads faults. */
static _Atomic(const OpdockCall *) running;
static _Atomic(const OpdockOpDef *) running_op;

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

void fence_explain(const void *address, const char *verb) {
    const GuardedBlock *block = guard_find(address);
    char what[768];
    if (block) {
        explain_block(block, address, verb);
    } else if ((uintptr_t)address < NEAR_NULL) {
        char nulls[512] = "";
        const bool withheld = running && list_nulls(running, nulls, sizeof nulls);
        SET_TEXT(what, "%s address %" PRIuPTR ", as through a null pointer%s", verb,
                 (uintptr_t)address, journal->blame == CHECK_CRASH ? nulls : "");
        report_death(withheld ? CHECK_UNREAD : CHECK_CRASH, what);
    } else {
        SET_TEXT(what, "%s the inaccessible address %p", verb, address);
        report_death(CHECK_CRASH, what);
    }
}

/* ---- Fences -------------------------------------------------------------------------------- */

/* What has been done to an array, to be undone. */
typedef struct Fence {
    void **pointer;
    void *original; /* of an empty array, which gets a guarded block of no bytes instead */
} Fence;

static Fence fences[NUM_ROLES * OPDOCK_MAX_ARGS * 4];
static int num_fences;

static void fence_array(void *const *field, int64_t count, bool is_read_only) {
    void **pointer = (void **)field;
    void *nothing = *pointer && count == 0 && !guard_find(*pointer) ? guard_nothing() : NULL;
    if (nothing) {
        fences[num_fences++] = (Fence){pointer, *pointer};
        *pointer = nothing;
    } else if (is_read_only && count > 0) {
        fences[num_fences++] = (Fence){pointer, NULL};
        guard_freeze(*pointer, true);
    }
}

void fence_raise(const OpdockCall *call, const OpdockOpDef *op, uint64_t mutated) {
    const bool is_backward = call->input_grads != NULL;
    const MXTensor *tensor = NULL;
    running = call;
    running_op = op;
    for (Role role = INPUT; allocator.plan.fences_arguments && role < NUM_ROLES; role++) {
        for (uint32_t i = 0; argument(call, role, i, &tensor); i++) {
            const MXSparse *pattern = tensor ? tensor->sparse : NULL;
            if (tensor && tensor->data) {
                fence_array(&tensor->data, tensor->count,
                            is_backward ? role != INPUT_GRAD
                                        : role == INPUT && !(mutated >> i & 1));
            }
            if (pattern) {
                fence_array(&pattern->indptr, 1, true);
                fence_array(&pattern->indices, pattern->nnz, true);
                fence_array(&pattern->edge_ids, pattern->nnz, true);
            }
        }
    }
}

void fence_lower(void) {
    const char *damage = allocator.plan.side == GUARD_NONE ? NULL : guard_find_damage();
    if (damage) {
        explain_block(guard_find(damage), damage, "wrote");
        job_end();
    }
    while (allocator.plan.fences_arguments && num_fences > 0) {
        const Fence *fence = &fences[--num_fences];
        if (fence->original) {
            guard_deallocate(NULL, *fence->pointer, 0);
            *fence->pointer = fence->original;
        } else {
            guard_freeze(*fence->pointer, false);
        }
    }
    running = NULL;
}
