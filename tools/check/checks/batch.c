/* The slices along a shape rule's batch are computed independently, as vmap takes them to be. */
#include "checks.h"

static const Check CHECK_BATCH = {
    "batch", FAULT,
    "A slice of the results depends on other slices, or on its place. If it should, take batch() "
    "out of the declaration or shape rule."};

/* For each side, this has one more than each argument's batch axis, or 0 if it has none. */
typedef struct Batch {
    int axes[2][OPDOCK_MAX_ARGS];
} Batch;

static int64_t note_batch(void *context, int32_t operation, int64_t side, int64_t position,
                          int64_t axis) {
    if (operation == OPDOCK_STEP_BATCH) {
        ((Batch *)context)->axes[side][position] = (int)axis + 1;
    }
    return 0;
}

/* Returns a new reference to a tensor, or if it has the batch, a copy without its first or last
 * slice. */
static OpdockTensor *drop_slice(const Call *call, OpdockTensor *tensor, int batch_axis,
                                bool first) {
    if (!batch_axis) {
        return tensor ? opdock_tensor_retain(tensor) : NULL;
    }
    const MXTensor *whole = opdock_tensor_view(tensor);
    const int axis = batch_axis - 1;
    int64_t shape[OPDOCK_MAX_RANK];
    memcpy(shape, whole->shape, whole->ndim * sizeof *shape);
    shape[axis]--;
    OpdockTensor *rest = NULL;
    REQUIRE(call->journal, opdock_tensor_zeros, call->rig->host, whole->dtype, whole->ndim, shape,
            &rest);
    const MXTensor *part = opdock_tensor_view(rest);
    const int64_t slice = opdock_stride(whole, axis) * OPDOCK_DTYPE_BYTES(whole->dtype);
    const int64_t run = shape[axis] * slice;
    for (int64_t i = 0; i * run < value_bytes(part); i++) {
        memcpy((char *)part->data + i * run,
               (const char *)whole->data + i * (run + slice) + first * slice, (size_t)run);
    }
    return rest;
}

static void compare_with_fewer(Case *c, bool first) {
    const Call *call = &c->call;
    Batch batch = {0};
    const OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                         .inputs = call->inputs,
                                         .num_inputs = c->draft.num_inputs};
    REQUIRE(c->journal, opdock_infer_sizes, call->binding, &invocation, note_batch, &batch);
    Draft draft = c->draft;
    int64_t slices = 0;
    for (uint32_t i = 0; i < draft.num_inputs; i++) {
        if (batch.axes[OPDOCK_INPUT][i]) {
            if (draft.inputs[i].order == ORDER_OFFSETS) {
                return; /* They would lose an end. */
            }
            slices = draft.inputs[i].shape[batch.axes[OPDOCK_INPUT][i] - 1]--;
        }
    }
    SCOPED(call_close) Call twin = {0};
    OpdockError error;
    journal_stage(c->journal, CHECK_BATCH, "without the %s slice of the batch",
                  first ? "first" : "last");
    /* A requirement of the rule may refuse the smaller call. */
    if (slices < 2 || call_open_twin(&twin, &c->rig, &draft, call, &error) != OPDOCK_OK) {
        return;
    }
    SCOPED(outcome_release) Outcome expected = {0};
    release_tensors(twin.inputs);
    for (uint32_t i = 0; i < draft.num_inputs; i++) {
        twin.inputs[i] = drop_slice(call, call->inputs[i], batch.axes[OPDOCK_INPUT][i], first);
        expected.inputs[i] =
            drop_slice(call, c->reference.inputs[i], batch.axes[OPDOCK_INPUT][i], first);
    }
    for (uint32_t i = 0; i < call->op->outputs_count; i++) {
        expected.outputs[i] =
            drop_slice(call, c->reference.outputs[i], batch.axes[OPDOCK_OUTPUT][i], first);
    }
    Finding *finding = expect_outcome(&twin, &(Trial){.forward_only = true}, &expected, CLOSE);
    if (finding) { /* The report shows the whole call, so that is the one to save. */
        call_note(call, call->inputs);
        finding->fingerprint = c->journal->fingerprint;
    }
}

void check_batch(Case *c) {
    for (int end = 0; end < 2 && c->call.op->shapes && case_goes_on(c); end++) {
        compare_with_fewer(c, end == 0);
    }
}
