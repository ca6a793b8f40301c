/* Nothing breaks a caller who moves from an older build of a plugin to this one. */

#include "checks.h"

static const Check CHECK_REMOVED_OPERATOR = {"removed-operator", BREAKING,
                                             "Keep it, if only as an alias."};
static const Check CHECK_REMOVED_KERNEL = {"removed-kernel", BREAKING,
                                           "Keep a kernel for such calls."};
static const Check CHECK_CHANGED_ARGUMENTS = {
    "changed-arguments", BREAKING,
    "Keep the old ones as they were, and add only optional inputs, at the end."};
static const Check CHECK_CHANGED_ATTRIBUTE = {
    "changed-attribute", BREAKING,
    "Keep each attribute's type, default and values, and give a new one a default that means the "
    "old behaviour."};
static const Check CHECK_CHANGED_RESULT = {"changed-result", BREAKING,
                                           "Put the new behaviour behind an attribute."};
const Check CHECK_VERSION = {
    "version", FAULT,
    "Versions only rise, and what breaks callers raises the major number (before 1.0, the minor)."};

/* ---- Descriptors --------------------------------------------------------------------------- */

static const OpdockOpDef *find_op(const OpdockPlugin *plugin, const char *name) {
    const OpdockOpDef *op = NULL;
    return opdock_plugin_op(plugin, name, &op, NULL) == OPDOCK_OK ? op : NULL;
}

static void compare_inputs(Journal *journal, const OpdockOpDef *old, const OpdockOpDef *new) {
    static const struct {
        uint32_t flag;
        bool breaks_when_set;
        const char *change;
    } changes[] = {{OPDOCK_ARG_OPTIONAL, false, "is no longer optional"},
                   {OPDOCK_ARG_DIFFERENTIABLE, false, "is no longer differentiable"},
                   {OPDOCK_ARG_ROW_SPARSE_GRAD, false, "no longer offers a row_sparse gradient"},
                   {OPDOCK_ARG_GRAPH, false, "no longer takes a graph"},
                   {OPDOCK_ARG_MUTATED, false, "is no longer updated"},
                   {OPDOCK_ARG_MUTATED, true, "is now overwritten"}};
    for (uint32_t i = 0; i < old->inputs_count; i++) {
        const OpdockArgDef *was = OPDOCK_AT(old, inputs, i);
        const OpdockArgDef *is = i < new->inputs_count ? OPDOCK_AT(new, inputs, i) : NULL;
        if (!is || strcmp(was->name, is->name) != 0) {
            report(journal, CHECK_CHANGED_ARGUMENTS, "%s: input %u, %s, is %s%s", old->name, i,
                   was->name, is ? "now " : "gone", is ? is->name : "");
            continue;
        }
        for (int c = 0; c < COUNT_OF(changes); c++) {
            const uint32_t turned =
                changes[c].breaks_when_set ? is->flags & ~was->flags : was->flags & ~is->flags;
            if (turned & changes[c].flag) {
                report(journal, CHECK_CHANGED_ARGUMENTS, "%s: input %s %s", old->name, was->name,
                       changes[c].change);
            }
        }
    }
    for (uint32_t i = old->inputs_count; i < new->inputs_count; i++) {
        if (!(input_flags(new, i) & OPDOCK_ARG_OPTIONAL)) {
            report(journal, CHECK_CHANGED_ARGUMENTS, "%s: the new input %s is required", old->name,
                   OPDOCK_AT(new, inputs, i)->name);
        }
    }
}

static Phrase list_outputs(const OpdockOpDef *op) {
    Phrase list = {""};
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        if (!(OPDOCK_AT(op, outputs, i)->flags & OPDOCK_ARG_SAVED)) {
            ADD_TEXT(list.text, "%s%s", i ? ", " : "", OPDOCK_AT(op, outputs, i)->name);
        }
    }
    return list;
}

static uint32_t count_saved(const OpdockOpDef *op) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        count += !!(OPDOCK_AT(op, outputs, i)->flags & OPDOCK_ARG_SAVED);
    }
    return count;
}

/* A saved model passes an operator's random key and saved outputs itself. */
static void compare_hidden_arguments(Journal *journal, const OpdockOpDef *old,
                                     const OpdockOpDef *new) {
    if (count_saved(old) != count_saved(new)) {
        report(journal, CHECK_CHANGED_ARGUMENTS,
               "%s: its saved outputs were %u and are %u, so saved models no longer fit it",
               old->name, count_saved(old), count_saved(new));
    }
    if ((old->flags ^ new->flags) & OPDOCK_OP_RANDOM) {
        report(journal, CHECK_CHANGED_ARGUMENTS,
               "%s: it is %s random, so saved models no longer fit it", old->name,
               new->flags &OPDOCK_OP_RANDOM ? "now" : "no longer");
    }
}

static const char *default_text(const OpdockAttrDef *attr) {
    return attr->default_value ? attr->default_value : attr_is_required(attr) ? "none" : "unset";
}

static bool same_default(const OpdockAttrDef *was, const OpdockAttrDef *is) {
    if (was->default_value && is->default_value &&
        (was->type == OPDOCK_ATTR_INT || was->type == OPDOCK_ATTR_FLOAT)) {
        return strtold(was->default_value, NULL) == strtold(is->default_value, NULL);
    }
    return strcmp(default_text(was), default_text(is)) == 0;
}

static const char *next_choice(const char *choice) {
    const char *bar = strchr(choice, '|');
    return bar ? bar + 1 : NULL;
}

static bool has_choice(const char *choices, const char *choice, size_t length) {
    while (choices && (strcspn(choices, "|") != length || memcmp(choices, choice, length) != 0)) {
        choices = next_choice(choices);
    }
    return choices != NULL;
}

/* Returns how far an interval such as "[0,1)" reaches down or up. Further is greater. */
static double reach(const char *range, bool upwards) {
    if (!range) {
        return INFINITY;
    }
    const double end = upwards ? strtod(strchr(range, ',') + 1, NULL) : -strtod(range + 1, NULL);
    return strchr(range, upwards ? ')' : '(') && isfinite(end) ? nextafter(end, -INFINITY) : end;
}

static void compare_attr(Journal *journal, const char *op, const OpdockAttrDef *was,
                         const OpdockAttrDef *is) {
    if (!is || (is->type != was->type &&
                (was->type != OPDOCK_ATTR_INT || is->type != OPDOCK_ATTR_FLOAT))) {
        report(journal, CHECK_CHANGED_ATTRIBUTE, "%s: attribute %s %s", op, was->name,
               is ? "has another type" : "is gone");
        return;
    }
    if (!attr_is_required(was) && !same_default(was, is)) {
        name_difference(report(journal, CHECK_CHANGED_ATTRIBUTE,
                               "%s: the default of %s was %s and is %s", op, was->name,
                               default_text(was), default_text(is)),
                        "", default_text(was), default_text(is));
    }
    if (reach(is->range, false) < reach(was->range, false) ||
        reach(is->range, true) < reach(was->range, true)) {
        report(journal, CHECK_CHANGED_ATTRIBUTE, "%s: the range of %s has narrowed to %s", op,
               was->name, is->range);
    }
    for (const char *choice = was->choices; choice; choice = next_choice(choice)) {
        const size_t length = strcspn(choice, "|");
        if (!has_choice(is->choices, choice, length)) {
            report(journal, CHECK_CHANGED_ATTRIBUTE, "%s: %s can no longer be %.*s", op, was->name,
                   (int)length, choice);
        }
    }
}

static void compare_ops(Journal *journal, const OpdockOpDef *old, const OpdockOpDef *new) {
    compare_inputs(journal, old, new);
    compare_hidden_arguments(journal, old, new);
    if (strcmp(list_outputs(old).text, list_outputs(new).text) != 0) {
        report(journal, CHECK_CHANGED_ARGUMENTS, "%s: the outputs were (%s) and are (%s)",
               old->name, list_outputs(old).text, list_outputs(new).text);
    }
    for (uint32_t i = 0; i < old->attrs_count; i++) {
        compare_attr(journal, old->name, OPDOCK_AT(old, attrs, i),
                     find_attr(new, OPDOCK_AT(old, attrs, i)->name));
    }
    for (uint32_t i = 0; i < new->attrs_count; i++) {
        const OpdockAttrDef *attr = OPDOCK_AT(new, attrs, i);
        if (attr_is_required(attr) && !find_attr(old, attr->name)) {
            report(journal, CHECK_CHANGED_ATTRIBUTE, "%s: the new attribute %s is required",
                   old->name, attr->name);
        }
    }
    /* Only running them shows which calls the kernels of a device take. */
    for (OpdockDeviceType device = OPDOCK_CPU; device <= OPDOCK_CUDA; device++) {
        if (count_kernels(old, device) && !count_kernels(new, device)) {
            report(journal, CHECK_REMOVED_KERNEL, "%s: its kernels for %s are gone", old->name,
                   opdock_device_name(device));
        }
    }
}

/* The host has checked that both start with three numbers. */
static bool admits_breaking(Journal *journal, const char *old, const char *new) {
    const char *rest[] = {old, new};
    bool is_leading = true; /* Only zeros come before this number. */
    for (int part = 0; part < 3; part++) {
        char *ends[2];
        const unsigned long long was = strtoull(rest[0], &ends[0], 10);
        const unsigned long long is = strtoull(rest[1], &ends[1], 10);
        if (is < was) {
            report(journal, CHECK_VERSION, "the version has gone down, from %s to %s", old, new);
        }
        if (is != was) {
            return is > was && is_leading;
        }
        is_leading = is_leading && was == 0;
        rest[0] = ends[0] + 1;
        rest[1] = ends[1] + 1;
    }
    return false;
}

static OpdockPlugin *open_plugin(Journal *journal, const char *path) {
    SCOPED(release_host) OpdockHost *host = NULL;
    OpdockPlugin *plugin = NULL;
    REQUIRE(journal, opdock_host_create, NULL, &host);
    REQUIRE(journal, load_plugin, journal, host, path, &plugin);
    return plugin;
}

bool compare_descriptors(Journal *journal, const char *path, const char *old_path) {
    OpdockPlugin *new = open_plugin(journal, path);
    OpdockPlugin *old = open_plugin(journal, old_path);
    const OpdockPluginDef *def = opdock_plugin_def(old);
    for (uint32_t i = 0; i < def->ops_count; i++) {
        const OpdockOpDef *op = OPDOCK_AT(def, ops, i);
        if (find_op(new, op->name)) {
            compare_ops(journal, op, find_op(new, op->name));
        } else {
            report(journal, CHECK_REMOVED_OPERATOR, "the operator %s is gone", op->name);
        }
    }
    const bool admits = admits_breaking(journal, def->version, opdock_plugin_def(new)->version);
    unload_plugin(journal, old);
    unload_plugin(journal, new);
    return admits;
}

/* ---- Results ------------------------------------------------------------------------------- */

/* A call that cannot be bound any more has been reported with the descriptors. */
static void repeat_on_new(const Subject *subject, const Call *old, const Outcome *expected) {
    SCOPED(rig_close) Rig rig;
    SCOPED(call_close) Call call;
    OpdockError error;
    old->journal->is_excused = false;
    journal_stage(old->journal, CHECK_CRASH, "against the old plugin");
    rig_open(&rig, old->rig->monitor, subject->path, subject->op, NULL);
    if (call_open_twin(&call, &rig, old->draft, old, &error) != OPDOCK_OK) {
        if (call.binding && call.op->inputs_count >= old->op->inputs_count) {
            report(old->journal,
                   error.code == OPDOCK_UNSUPPORTED ? CHECK_REMOVED_KERNEL : CHECK_CHANGED_RESULT,
                   "a call that ran is now refused: %s", error.message);
        }
    } else if (call_kernel(old)->backward && !call_kernel(&call)->backward) {
        report(old->journal, CHECK_REMOVED_KERNEL, "the kernel \"%s\" has no backward",
               call_kernel(&call)->name);
    } else {
        SCOPED(outcome_release) Outcome outcome;
        run(&call, &(Trial){.copies_inputs = true}, &outcome);
        (void)compare_outcomes(&call, expected, &outcome, CLOSE, CHECK_CHANGED_RESULT);
    }
}

void compare_results(Monitor *monitor, const Subject *subject, const char *old_path, int number) {
    monitor->journal->is_excused = true;
    OpdockPlugin *old = open_plugin(monitor->journal, old_path);
    const OpdockOpDef *op = find_op(old, subject->op);
    if (op && count_kernels(op, OPDOCK_CPU)) {
        Random random = random_stream(subject->seed, number);
        SCOPED(rig_close) Rig rig;
        SCOPED(samples_free) Samples samples = {0};
        Draft draft;
        SCOPED(call_close) Call call = {0};
        OpdockError error;
        rig_open(&rig, monitor, old_path, subject->op, NULL);
        if (samples_add(&samples, rig.op, op->samples ? op->samples : subject->samples, &error) ==
                OPDOCK_OK &&
            samples.count && choose_call(&call, &draft, &rig, &samples, number, &random) &&
            turn_knobs(&call, &draft, subject->settings, &random)) {
            SCOPED(outcome_release) Outcome outcome;
            call_draw(&call, &random);
            run(&call, &(Trial){0}, &outcome);
            if (outcome.status == OPDOCK_OK) {
                repeat_on_new(subject, &call, &outcome);
            }
        }
    }
    unload_plugin(monitor->journal, old);
}
