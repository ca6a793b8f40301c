#include "fallback.h"

#include "pick.h"

typedef struct Fallback {
    struct Fallback *next;
    uint8_t types[OPDOCK_MAX_ARGS + 1]; /* the device's, then the inputs' storage */
} Fallback;

/* If there is no memory to remember a fallback, it is logged again next time. */
static bool is_new(OpdockBinding *binding, const Plan *plan) {
    Fallback now = {.next = binding->fallbacks, .types = {(uint8_t)plan->device_type}};
    for (uint32_t i = 0; i < binding->op.inputs_count; i++) {
        now.types[i + 1] = (uint8_t)(plan->input_views[i] ? plan->input_views[i]->stype + 1 : 0);
    }
    for (Fallback *kept = NULL;;) {
        for (const Fallback *earlier = now.next; earlier; earlier = earlier->next) {
            if (memcmp(earlier->types, now.types, sizeof now.types) == 0) {
                free(kept);
                return false;
            }
        }
        kept = kept ?: malloc(sizeof *kept);
        if (!kept) {
            return true;
        }
        *kept = now;
        if (atomic_compare_exchange_strong(&binding->fallbacks, &now.next, kept)) {
            return true;
        }
    }
}

void fallback_log_once(OpdockBinding *binding, const Plan *plan) {
    if (!is_new(binding, plan)) {
        return;
    }
    OpdockError text;
    error_set(&text, OPDOCK_OK, "%s.%s: falling back to dense copies, since no kernel takes ",
              binding->plugin->descriptor.def.name, binding->op.name);
    describe_plan(plan, &binding->op, true, &text);
    for (uint32_t i = 0; i < binding->given_attrs->count; i++) {
        error_append(&text, "%s %s=%s", i ? "" : " with", binding->given_attrs->names[i],
                     binding->given_attrs->values[i]);
    }
    host_log(binding->host, text.message);
}

void fallbacks_free(OpdockBinding *binding) {
    for (Fallback *next = binding->fallbacks; next;) {
        Fallback *fallback = next;
        next = fallback->next;
        free(fallback);
    }
}
