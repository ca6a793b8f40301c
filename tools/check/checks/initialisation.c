/* Results owe nothing to what memory held before. */
#include "checks.h"

static const Check CHECK_UNWRITTEN = {
    "unwritten", FAULT,
    "Outputs arrive uninitialised, and so do gradients under OPDOCK_KERNEL_WRITES_GRADS: write "
    "every element, in empty rows too."};
const Check CHECK_UNINITIALISED = {
    "uninitialised", FAULT,
    "Outputs, scratch and cache entries arrive uninitialised: clear them before adding to them, "
    "and read no further than you asked for."};

/* As a float this is a modest number, which adding to it changes; as an index it is far away. */
#define POISON 0x41
#define NAN_POISON 0xFF

/* Says whether a difference is an element that still holds the poison. */
static bool is_poison(const Finding *finding) {
    static const OpdockDType dtypes[] = {
        OPDOCK_INT8,    OPDOCK_INT16,   OPDOCK_INT32,    OPDOCK_INT64,     OPDOCK_FLOAT16,
        OPDOCK_FLOAT32, OPDOCK_FLOAT64, OPDOCK_BFLOAT16, OPDOCK_COMPLEX64, OPDOCK_COMPLEX128};
    _Alignas(16) char poison[16];
    memset(poison, POISON, sizeof poison);
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(finding->actual, value_text(poison, dtypes[i], 0).text) == 0) {
            return true;
        }
    }
    return !finding->has_element;
}

void check_initialisation(Case *c) {
    Trial trial = {.memory.output_fill = POISON, .copies_inputs = true};
    journal_stage(c->journal, CHECK_UNINITIALISED, "when outputs start as bytes of 0x%X, not 0",
                  POISON);
    Finding *finding = expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
    if (finding) {
        finding->check = is_poison(finding) ? CHECK_UNWRITTEN : CHECK_UNINITIALISED;
        return;
    }
    trial.memory.output_fill = NAN_POISON;
    journal_stage(c->journal, CHECK_UNINITIALISED, "when outputs start as bytes of 0x%X, not 0",
                  NAN_POISON);
    if (expect_outcome(&c->call, &trial, &c->reference, SAME_BITS) || !c->used_scratch) {
        return;
    }
    trial.memory =
        (MemoryPlan){.side = GUARD_END, .scratch_fill = c->number % 2 ? POISON : NAN_POISON};
    journal_stage(c->journal, CHECK_UNINITIALISED, "when scratch starts as bytes of 0x%X, not 0",
                  trial.memory.scratch_fill);
    (void)expect_outcome(&c->call, &trial, &c->reference, SAME_BITS);
}
