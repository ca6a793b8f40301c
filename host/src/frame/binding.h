/* A binding is an operator with its attributes. */
#pragma once

#include "plugin/linear.h"
#include "plugin/plugin.h"
#include "rule/rule_call.h"
#include "tensor/pattern.h"

enum { KEPT_FRAMES = 32 }; /* this many callers at once need no allocation */

/* Only the atomic fields change after opdock_bind(). */
struct OpdockBinding {
    _Atomic(struct Frame *) frames[KEPT_FRAMES];
    OpdockOpDef op; /* with the arguments that parseAttrs left */
    const Signature *signatures;
    uint32_t input_flags; /* the union of all inputs' */
    OpdockTextAttrs *given_attrs;
    void *attrs;                /* what hooks get */
    const OpResource *services; /* the table that each frame copies */
    OpdockHost *host;
    OpdockPlugin *plugin;
    Arena *arena;
    Terms terms;      /* of op.linear */
    const Rule *rule; /* op.shapes, parsed, or NULL */
    const RuleAttr *rule_attrs;
    const Declaration *declaration; /* or NULL */
    bool chose_rule;                /* parseAttrs did, perhaps by any attribute */
    _Atomic(struct State *) states;
    _Atomic(struct Fallback *) fallbacks; /* those that have been logged */
    _Atomic(Lifeline *) lifeline;         /* once a worker has a copy */
};

static inline void binding_list_activity(const OpdockBinding *binding, Activity *activity) {
    activity_list(activity, &binding->host->activities, binding->plugin->descriptor.def.name,
                  binding->op.name);
}

/* A pure binding can be stopped halfway, or run twice, without a trace. */
static inline bool binding_is_pure(const OpdockBinding *binding) {
    return !binding->op.createOpState && !(binding->input_flags & OPDOCK_ARG_MUTATED);
}

static inline bool binding_is_interruptible(const OpdockBinding *binding) {
    return binding->host->interrupted &&
           binding->plugin->descriptor.def.hints & OPDOCK_PLUGIN_HINT_INTERRUPTIBLE &&
           binding_is_pure(binding);
}

/* Returns whether a sparse result may start with 32-bit indices. If they prove too narrow, the
 * kernel is run again. */
static inline bool binding_may_try_index32(const OpdockBinding *binding, const MXTensor *result) {
    return fits_index32(result, 0) && binding_is_pure(binding);
}
