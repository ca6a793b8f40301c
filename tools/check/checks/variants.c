/* All paths through one kernel agree: index widths, unprepared patterns and instruction sets. */
#include "checks.h"

static const Check CHECK_INDEX_WIDTH = {
    "index-width", FAULT,
    "With OPDOCK_KERNEL_INDEX32, read and write every index array as sparse->index_dtype says."};
static const Check CHECK_INSTRUCTION_SET = {"instruction-set", FAULT,
                                            "One of the code paths that call->isa picks is wrong."};

static bool has_sparse(OpdockTensor *const *tensors) {
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        if (tensors[i] && opdock_tensor_view(tensors[i])->sparse) {
            return true;
        }
    }
    return false;
}

/* Each other path gets only one run, so that run has both guards and poison. */
static const MemoryPlan harsh = {.side = GUARD_END, .output_fill = 0xFF, .scratch_fill = 0xFF};

static void check_instruction_set(const Case *c, OpdockIsa isa) {
    SCOPED(rig_close) Rig rig;
    SCOPED(call_close) Call twin;
    journal_stage(c->journal, CHECK_INSTRUCTION_SET, "with %s in place of %s", opdock_isa_name(isa),
                  opdock_isa_name(c->call.isa));
    rig_open(&rig, c->rig.monitor, c->subject->path, c->subject->op, opdock_isa_name(isa));
    REQUIRE(c->journal, call_open_twin, &twin, &rig, &c->draft, &c->call);
    /* Among many values, rounding can turn a near tie, and send a gradient elsewhere. */
    const Trial trial = {.memory = harsh, .forward_only = c->is_large};
    (void)expect_outcome(&twin, &trial, &c->reference, CLOSE);
}

void check_variants(Case *c) {
    Trial trial = {.memory = harsh};
    if (has_sparse(c->call.inputs) && call_kernel(&c->call)->flags & OPDOCK_KERNEL_INDEX32) {
        trial.pattern_flags = OPDOCK_ENTRIES_INDEX64;
        journal_stage(c->journal, CHECK_INDEX_WIDTH, "with int64 indices in place of int32");
        (void)expect_outcome(&c->call, &trial, &c->reference, CLOSE);
    }
    if (has_sparse(c->call.inputs) && !c->journal->has_fault) {
        trial.pattern_flags = OPDOCK_ENTRIES_BORROW;
        journal_stage(c->journal, CHECK_PATTERN_CACHE, "with patterns that are not prepared");
        (void)expect_outcome(&c->call, &trial, &c->reference, CLOSE);
    }
    for (OpdockIsa isa = OPDOCK_ISA_BASELINE; !c->journal->has_fault && isa < c->call.isa; isa++) {
        check_instruction_set(c, isa);
    }
}
