/* Runs a call, forward and backward, in one of many ways. */
#ifndef OPDOCK_CHECK_RUN_H
#define OPDOCK_CHECK_RUN_H

#include "call.h"
#include "check/job/memory.h"
#include "samples/draw.h"

/* Zero runs forward, and backward for every gradient, on the call's own tensors. */
typedef struct Trial {
    MemoryPlan memory;
    /* Runs on copies of the inputs, with nothing cached for their patterns. Guarding implies it. */
    bool copies_inputs;
    uint32_t pattern_flags;      /* of OpdockEntries, for those copies */
    OpdockTensor *const *inputs; /* in place of the call's */
    OpdockBinding *binding;      /* by default, a stateful operator gets a new one */
    const OpdockExecutor *executor;
    bool forward_only;
    const uint8_t *wanted;
} Trial;

typedef struct Outcome {
    OpdockStatus status;
    OpdockError error;
    OpdockTensor *inputs[OPDOCK_MAX_ARGS]; /* as forward left them */
    OpdockTensor *outputs[OPDOCK_MAX_ARGS];
    OpdockTensor *gradients[OPDOCK_MAX_ARGS];

    OpdockInvocation invocation;
    OpdockBinding *binding;
    OpdockBinding *own_binding;
    OpdockTensor *lent[2][OPDOCK_MAX_ARGS]; /* the index arrays that patterns borrow */
} Outcome;

/* The outcome needs releasing, whatever its status. */
void run(const Call *call, const Trial *trial, Outcome *outcome);
void outcome_release(Outcome *outcome);

/* For a call's side effects alone. */
void run_and_forget(const Call *call, const Trial *trial);

/* The second half of run(), for an outcome of `forward_only`. */
void run_backward(const Call *call, const Trial *trial, Outcome *outcome);

/* The steps of run() that a run on a GPU shares. */
void prepare_hooks(const Call *call, const Trial *trial);
void take_inputs(const Call *call, const Trial *trial, Outcome *outcome);
OpdockInvocation invocation_of(const Call *call, Outcome *outcome);

/* Takes over `values`, which are dense. */
OpdockTensor *with_pattern_of(const Call *call, const OpdockTensor *source, OpdockTensor *values);

/* Whether backward can give this input a gradient. */
bool has_gradient(const Call *call, uint32_t input);
bool has_row_sparse_gradient(const Call *call, uint32_t input);

/* The gradient that backward is given for value `i` of an output, if that value is finite: the loss
 * is the sum of the outputs with these weights. */
double loss_weight(uint32_t output, int64_t i);
OpdockTensor *loss_weights(const Call *call, const OpdockTensor *output, uint32_t place);
bool counts_in_loss(const Call *call, uint32_t output);

/* The call's inputs with their patterns, but other values. */
void draw_decoys(const Call *call, Random *random, OpdockTensor **decoys);

#endif
