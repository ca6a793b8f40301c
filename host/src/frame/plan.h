/* What inference and dispatch decided for inputs of some kinds and shapes. Each frame remembers
 * its last plan, so a repeated call only compares. */
#ifndef OPDOCK_HOST_PLAN_H
#define OPDOCK_HOST_PLAN_H

#include "binding.h"
#include "resource.h"
#include "tensor/tensor.h"

/* A tensor as inference sees it. */
typedef struct Outline {
    uint64_t kind; /* 0 for an absent input; for an output, 0 unless it is dense and fully known */
    MXTensor view;
    int64_t shape[OPDOCK_MAX_RANK];
} Outline;

typedef struct Plan {
    const OpdockKernelDef *kernel; /* NULL while there is no plan */
    OpdockIsa isa;
    OpdockDType index_dtype;
    bool falls_back;
    bool plain; /* inputs with no flags can go to forward as they are */
    OpdockDeviceType device_type;
    int32_t device_id;
    OpdockDeviceType named_type; /* the invocation's, which may be 0 */
    int32_t named_id;
    Outline *inputs;
    Outline *outputs;
    OpdockCall call; /* on the outlines, for inference and createOpState */
    const MXTensor *input_views[OPDOCK_MAX_ARGS];
    MXTensor *output_views[OPDOCK_MAX_ARGS];
} Plan;

/* Shapes are zero past their rank, so the usual ranks need no loop. */
static inline bool same_dimensions(const int64_t *a, const int64_t *b, int32_t ndim) {
    return a[0] == b[0] && a[1] == b[1] &&
           (ndim <= 2 || memcmp(a + 2, b + 2, (OPDOCK_MAX_RANK - 2) * sizeof *a) == 0);
}

static inline bool outline_matches(const Outline *outline, const OpdockTensor *tensor) {
    return outline->kind == tensor->kind && outline->view.count == tensor->view.count &&
           same_dimensions(outline->shape, tensor->shape, tensor->view.ndim);
}

/* The same for a dense, compact tensor whose view a kernel has had: this trusts no field of it. */
static inline bool outline_describes(const Outline *outline, const OpdockTensor *tensor) {
    const MXTensor *view = &tensor->view;
    const MXTensor *want = &outline->view;
    return memcmp(view, want, offsetof(MXTensor, shape)) == 0 && view->shape == tensor->shape &&
           (uintptr_t)view->data == tensor->low &&
           memcmp(&view->count, &want->count, sizeof *view - offsetof(MXTensor, count)) == 0 &&
           same_dimensions(outline->shape, tensor->shape, view->ndim);
}

/* Whether a shape is fully known, and is the planned one wherever that is known. */
bool shape_agrees(const MXTensor *view, const MXTensor *planned);

/* Plans for an invocation. `inputs` has a view or NULL for each that the operator has. Failures are
 * in resource->error. */
OpdockStatus plan_make(Plan *plan, const OpdockBinding *binding, const MXTensor *const *inputs,
                       const OpdockInvocation *invocation, Resource *resource);

#endif
