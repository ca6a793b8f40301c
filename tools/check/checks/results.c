/* Calls that mean the same give the same. */
#include "check/harness/case.h"
#include "samples/draw.h"
#include "samples/values.h"

void check_repeats(Case *c) {
    const Trial underrun = {.memory.side = GUARD_START};
    Outcome outcome;
    run(&c->call, &underrun, &outcome);
    journal_stage(CHECK_REPEAT, "when the call is repeated");
    (void)compare_outcomes(&c->call, &c->reference, &outcome, SAME_BITS, CHECK_REPEAT);
    outcome_release(&outcome);
    if (journal->has_fault) {
        return;
    }
    /* Runs so far had copies, so the decoys are the first to fill the cache of these patterns. */
    OpdockTensor *decoys[OPDOCK_MAX_ARGS] = {0};
    draw_decoys(&c->call, &c->random, decoys);
    journal_stage(CHECK_CRASH, "with other values");
    run_and_forget(&c->call, &(Trial){.inputs = decoys});
    release_tensors(decoys);
    journal_stage(c->used_cache ? CHECK_PATTERN_CACHE : CHECK_REPEAT,
                  "after a call with the same shapes and patterns, but other values");
    (void)expect_outcome(&c->call, &(Trial){0}, &c->reference, SAME_BITS);
}

/* ---- Other paths through one kernel -------------------------------------------------------- */

static bool has_sparse(OpdockTensor *const *tensors) {
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        if (tensors[i] && opdock_tensor_view(tensors[i])->sparse) {
            return true;
        }
    }
    return false;
}

/* Such a path gets one run, so that run has guards and poison both. */
static const MemoryPlan harsh = {.side = GUARD_END, .output_fill = 0xFF, .scratch_fill = 0xFF};

static void check_instruction_set(const Case *c, OpdockIsa isa) {
    Rig rig;
    Call twin;
    journal_stage(CHECK_INSTRUCTION_SET, "with %s in place of %s", opdock_isa_name(isa),
                  opdock_isa_name(c->call.isa));
    rig_open(&rig, c->subject->path, c->subject->op, opdock_isa_name(isa));
    REQUIRE(call_open_like, &twin, &rig, &c->draft, &c->call);
    /* Among many values, rounding can turn a near tie, and send a gradient elsewhere. */
    const Trial trial = {.memory = harsh, .forward_only = c->is_large};
    (void)expect_outcome(&twin, &trial, &c->reference, CLOSE);
    call_close(&twin);
    rig_close(&rig);
}

void check_variants(Case *c) {
    Trial trial = {.memory = harsh};
    if (has_sparse(c->call.inputs) && call_kernel(&c->call)->flags & OPDOCK_KERNEL_INDEX32) {
        trial.pattern_flags = OPDOCK_ENTRIES_INDEX64;
        journal_stage(CHECK_INDEX_WIDTH, "with int64 indices in place of int32");
        (void)expect_outcome(&c->call, &trial, &c->reference, CLOSE);
    }
    if (has_sparse(c->call.inputs) && !journal->has_fault) {
        trial.pattern_flags = OPDOCK_ENTRIES_BORROW;
        journal_stage(CHECK_PATTERN_CACHE, "with patterns that are not prepared");
        (void)expect_outcome(&c->call, &trial, &c->reference, CLOSE);
    }
    for (OpdockIsa isa = OPDOCK_ISA_BASELINE; !journal->has_fault && isa < c->call.isa; isa++) {
        check_instruction_set(c, isa);
    }
}

/* ---- Stored zeros -------------------------------------------------------------------------- */

/* Replaces a twin's input with the same values, stored as its draft says: dense, or all entries. */
static void store_everything(Call *twin, uint32_t input, Random *random) {
    OpdockTensor *dense = NULL;
    REQUIRE(opdock_tensor_to_dense, twin->inputs[input], &dense);
    opdock_tensor_release(twin->inputs[input]);
    twin->inputs[input] = dense;
    if (twin->draft->inputs[input].stype == OPDOCK_DENSE) {
        return;
    }
    REQUIRE(draw_input, twin->rig->host, twin->draft, input, random, &twin->inputs[input]);
    const MXTensor *from = opdock_tensor_view(dense);
    const MXTensor *full = opdock_tensor_view(twin->inputs[input]);
    const int64_t size = OPDOCK_DTYPE_BYTES(full->dtype);
    const int64_t width = shape_elements(full->ndim - 1, full->shape + 1);
    for (Entry entry = {.position = -1}; next_entry(full, &entry);) {
        memcpy((char *)full->data + entry.position * size,
               (const char *)from->data + (entry.row * width + entry.column) * size, (size_t)size);
    }
    opdock_tensor_release(dense);
}

static bool is_sparse_matrix(const DraftTensor *input) {
    return input->dtype && input->stype != OPDOCK_DENSE && !input->is_graph;
}

/* Returns whether a kernel takes the inputs in that form. */
static bool compare_with_full(Case *c, bool as_dense) {
    Draft draft = c->draft;
    bool has_any = false;
    for (uint32_t i = 0; i < draft.num_inputs; i++) {
        DraftTensor *input = &draft.inputs[i];
        if (is_sparse_matrix(input)) {
            if (shape_elements(input->ndim, input->shape) > DRAFT_MAX_ELEMENTS) {
                return false;
            }
            input->nnz = shape_elements(input->stype == OPDOCK_ROW_SPARSE ? 1 : 2, input->shape);
            input->stype = as_dense ? OPDOCK_DENSE : input->stype;
            has_any = true;
        }
    }
    Call twin = {0};
    OpdockError error;
    journal_stage(CHECK_CRASH, "against %s",
                  as_dense ? "dense copies of the inputs" : "inputs that store every zero");
    const bool exists =
        has_any && call_open_like(&twin, &c->rig, &draft, &c->call, &error) == OPDOCK_OK;
    if (exists) {
        for (uint32_t i = 0; i < draft.num_inputs; i++) {
            if (is_sparse_matrix(&c->draft.inputs[i])) {
                store_everything(&twin, i, &c->random);
            }
        }
        Outcome full;
        run(&twin, &(Trial){.forward_only = true}, &full);
        if (full.status == OPDOCK_OK) {
            (void)compare_outcomes(&twin, &full, &c->reference, CLOSE, CHECK_SPARSE_VS_DENSE);
        }
        outcome_release(&full);
    }
    call_close(&twin);
    return exists;
}

void check_against_dense(Case *c) {
    const uint32_t flags = c->call.op->flags;
    if (flags & OPDOCK_OP_ZERO_IS_ABSENT && !(flags & OPDOCK_OP_RANDOM) &&
        !compare_with_full(c, true)) {
        (void)compare_with_full(c, false);
    }
}
