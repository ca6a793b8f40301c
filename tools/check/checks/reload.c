/* A plugin works as before when it is unloaded and loaded again. */
#include "checks.h"

const Check CHECK_RELOAD = {"reload", FAULT,
                            "Leave nothing behind in the process: no thread, handler or setting."};

#define RELOAD_EVERY 8 /* Only every eighth case reloads. */

/* The inputs and results of the case outlive the plugin and the host that made them. */
void check_reload(Case *c) {
    if (c->number % RELOAD_EVERY != 0) {
        return;
    }
    Monitor *monitor = c->rig.monitor;
    Call before = c->call;
    opdock_binding_release(before.binding);
    opdock_binding_release(c->reference.own_binding);
    before.binding = c->reference.own_binding = NULL;
    rig_close(&c->rig);

    journal_stage(c->journal, CHECK_RELOAD, "after the plugin is unloaded and loaded again");
    rig_open(&c->rig, monitor, c->subject->path, c->subject->op, NULL);
    for (int i = 0; i < c->samples.count; i++) {
        c->samples.lines[i]->op = c->rig.op;
    }
    OpdockError error;
    if (call_open_twin(&c->call, &c->rig, &c->draft, &before, &error) != OPDOCK_OK) {
        report(c->journal, CHECK_RELOAD, "a call that had succeeded failed: %s", error.message);
    } else {
        (void)expect_outcome(&c->call, &(Trial){.copies_inputs = true}, &c->reference, SAME_BITS);
    }
    call_close(&before);
}
