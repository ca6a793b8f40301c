/* All that one call needs. A binding keeps its frames for the next call, with their plans, and the
 * steps of a warm call are inline here: it costs a few hundred instructions in all. */
#ifndef OPDOCK_HOST_FRAME_H
#define OPDOCK_HOST_FRAME_H

#include "plan.h"

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Backward holds up to 5 tensors for an input and its gradient, and 7 for an output and its. */
enum { MAX_HELD = 12 * OPDOCK_MAX_ARGS };

/* Each view here is that of an OpdockTensor: the caller's, or one that the frame holds. */
typedef struct Frame {
    Resource resource; /* first, so that a service finds the rest */
    OpdockCall call;
    OpdockBinding *binding;
    Memory *memory; /* the host's, or while a call is on a GPU, that of its stream */
    const OpdockExecutor *executor;
    OpdockDType index_dtype;
    uint32_t input_flags; /* the union of the TENSOR_ flags of the caller's inputs */
    bool too_narrow;      /* alloc_sparse found 32-bit indices so */
    uint32_t num_held;
    Derived *derived; /* scratch, and what it cached for borrowed patterns */
    const MXTensor *inputs[OPDOCK_MAX_ARGS];
    MXTensor *outputs[OPDOCK_MAX_ARGS];
    const MXTensor *output_grads[OPDOCK_MAX_ARGS];
    MXTensor *input_grads[OPDOCK_MAX_ARGS];
    OpdockTensor *held[MAX_HELD]; /* references that end with the call */
    Plan plan;
    Outline outlines[];
} Frame;

/* The slow halves of the functions below. */
Frame *frame_find(OpdockBinding *binding);
void frame_put_away(Frame *frame);
void frame_let_go(Frame *frame);
OpdockStatus frame_report(Frame *frame, OpdockStatus status, OpdockError *error);
OpdockStatus frame_check_invocation(Frame *frame, const OpdockInvocation *invocation);
OpdockStatus frame_plan_anew(Frame *frame, const OpdockInvocation *invocation);

/* NULL if it is left out. */
static inline const OpdockTensor *invocation_input(const OpdockInvocation *invocation, uint32_t i) {
    return i < invocation->num_inputs ? invocation->inputs[i] : NULL;
}

/* NULL if there is no memory. */
static inline Frame *frame_open(OpdockBinding *binding) {
    return atomic_exchange_explicit(&binding->frames[0], NULL, memory_order_acquire)
               ?: frame_find(binding);
}

/* Ends the call with `status`, whose message is in frame->resource.error. */
static inline OpdockStatus frame_close(Frame *frame, OpdockStatus status, OpdockError *error) {
    if (UNLIKELY(status != OPDOCK_OK)) {
        return frame_report(frame, status, error);
    }
    if (frame->num_held || frame->derived) {
        frame_let_go(frame);
    }
    Frame *none = NULL;
    if (UNLIKELY(!atomic_compare_exchange_strong(&frame->binding->frames[0], &none, frame))) {
        frame_put_away(frame);
    }
    return OPDOCK_OK;
}

/* Takes the caller's inputs, and makes sure that the plan is for them. */
static inline OpdockStatus frame_plan(Frame *frame, const OpdockInvocation *invocation) {
    const uint32_t count = frame->call.num_inputs;
    if (UNLIKELY(invocation->struct_size != sizeof *invocation || invocation->num_inputs != count ||
                 invocation->num_outputs != frame->call.num_outputs || invocation->executor ||
                 invocation->flags & ~(OPDOCK_ALLOW_FALLBACK | OPDOCK_USE_RANDOM_KEY))) {
        OPDOCK_TRY(frame_check_invocation(frame, invocation));
    }
    const Plan *plan = &frame->plan;
    if (UNLIKELY(!plan->kernel || plan->named_type != invocation->device_type ||
                 plan->named_id != invocation->device_id ||
                 (plan->falls_back && !(invocation->flags & OPDOCK_ALLOW_FALLBACK)))) {
        return frame_plan_anew(frame, invocation);
    }
    uint32_t flags = 0;
    for (uint32_t i = 0; i < count; i++) {
        const OpdockTensor *input = invocation_input(invocation, i);
        if (UNLIKELY(input ? !outline_matches(&frame->outlines[i], input)
                           : frame->outlines[i].kind)) {
            return frame_plan_anew(frame, invocation);
        }
        frame->inputs[i] = (const MXTensor *)input;
        flags |= input ? input->flags : 0;
    }
    frame->input_flags = flags;
    return OPDOCK_OK;
}

/* Moves a planned call to its GPU, which is current until the call ends. The frame holds the
 * caller's tensors, to note then that this stream has used them. `output_grads` may be NULL. */
OpdockStatus frame_enter_gpu(Frame *frame, const OpdockInvocation *invocation,
                             OpdockTensor *const *output_grads);

/* Gives the kernel what the invocation chose for it. */
static inline void frame_equip(Frame *frame, const OpdockInvocation *invocation) {
    OpResource *table = &frame->resource.table;
    frame->executor = invocation->executor;
    table->num_workers =
        invocation->executor
            ? invocation->executor->num_workers
            : atomic_load_explicit(&frame->binding->host->num_threads, memory_order_relaxed);
    table->stream = invocation->stream;
    table->random_key = invocation->random_key;
    frame->call.isa = frame->plan.isa;
}

static inline OpdockStatus frame_run_hook(Frame *frame, OpdockHook hook, const char *name) {
    Resource *resource = &frame->resource;
    resource->thread = pthread_self();
    resource->in_kernel = true;
    const OpdockStatus returned = hook(&frame->call, &resource->table);
    resource->in_kernel = false;
    return resource_result(resource, returned, name);
}

/* After a failure: whether the call is to be made again with 64-bit indices. If so, the frame is as
 * it was opened. */
bool frame_retry_wide(Frame *frame);

/* Keeps a tensor that the call has made or retained until the call ends, and stores its view. NULL
 * fails the call, for want of memory for that `role` of the argument `name`. */
OpdockStatus frame_hold(Frame *frame, OpdockTensor *tensor, const char *role, const char *name,
                        MXTensor **view);

/* Replaces a view with one that the kernel may see: compact, with the call's index width, dense
 * under the fallback, and with no values unless it `reads` them. */
OpdockStatus frame_present(Frame *frame, const OpdockArgDef *arg, bool reads,
                           const MXTensor **view);

/* The pattern of one of the call's inputs or, in backward, outputs; else NULL. */
Pattern *frame_pattern_of(const Frame *frame, const MXTensor *view);

#endif
