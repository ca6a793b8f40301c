#include "sketch.h"

enum { SOLVE_ATTEMPTS = 400, PLAIN_ATTEMPTS = 20, MOST_PINNED = 8 };

/* ---- Intervals ----------------------------------------------------------------------------- */

static double end_value(const Terms *terms, End end) {
    return end.term ? (double)term_value(terms, end.term) : end.real;
}

/* An infinite end is brought near the other. Floats keep away from an open end, which is often a
 * pole. */
static Bounds bounds_of(const Terms *terms, uint32_t input, bool is_whole) {
    const End *ends = terms->ends[input];
    const double low = end_value(terms, ends[0]);
    const double high = end_value(terms, ends[1]);
    if (!(terms->bounded >> input & 1) || (isinf(low) && isinf(high))) {
        return (Bounds){NAN, NAN};
    }
    const double reach = is_whole ? 8 : fmax(2, fabs(isinf(low) ? high : low));
    const double margin = (isinf(high - low) ? reach : high - low) / 8;
    const Bounds inner = is_whole ? (Bounds){ends[0].is_open ? floor(low) + 1 : ceil(low),
                                             ends[1].is_open ? ceil(high) : floor(high) + 1}
                                  : (Bounds){low + (ends[0].is_open ? margin : 0),
                                             high - (ends[1].is_open ? margin : 0)};
    return (Bounds){isinf(low) ? inner.high - reach : inner.low,
                    isinf(high) ? inner.low + reach : inner.high};
}

static Phrase bound_text(const Sketch *sketch, End end, bool adds_one, double value) {
    const Phrase text = term_text(&sketch->terms, end.term, sketch->prefix);
    return text.text[strspn(text.text, "-0123456789")]
               ? phrase("%s%s", text.text, adds_one ? "+1" : "")
               : phrase("%.17g", value);
}

/* ---- Drafts and lines ---------------------------------------------------------------------- */

/* A number of entries that nothing depends on is left to the recipe. A graph's is not, since only a
 * line that gives it has parallel edges. */
static bool gives_nnz(const Sketch *sketch, uint32_t input) {
    const DraftTensor *tensor = &sketch->draft.inputs[input];
    return tensor->is_graph || sketch->terms.all[sketch->terms.sizes[input][NNZ_AXIS]].is_bound;
}

static void fill_sizes(Sketch *sketch, uint32_t input, bool sized) {
    Terms *terms = &sketch->terms;
    DraftTensor *tensor = &sketch->draft.inputs[input];
    for (int32_t d = 0; d < tensor->ndim; d++) {
        tensor->shape[d] =
            sized ? term_value(terms, term_of_size(terms, (int)input, d)) : OPDOCK_UNKNOWN;
    }
    tensor->nnz = sized && gives_nnz(sketch, input)
                      ? term_value(terms, term_of_size(terms, (int)input, NNZ_AXIS))
                      : OPDOCK_UNKNOWN;
    const Bounds bounds = sized && !tensor->is_graph
                              ? bounds_of(terms, input, dtype_is_whole(tensor->dtype))
                              : (Bounds){NAN, NAN};
    tensor->low = bounds.low;
    tensor->high = bounds.high;
}

void sketch_fill_draft(Sketch *sketch, bool sized) {
    const OpdockOpDef *op = sketch->examiner->op;
    Draft *draft = &sketch->draft;
    draft->num_attrs = draft->attr_bytes = 0;
    for (uint32_t i = 0; i < op->attrs_count; i++) {
        const int term = sized ? sketch->terms.attrs[i] : 0;
        const Phrase value =
            term ? phrase("%" PRId64, term_value(&sketch->terms, term)) : sketch->attrs[i];
        if (*value.text) {
            draft_add_attr(draft, OPDOCK_AT(op, attrs, i)->name, value.text);
        }
    }
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        if (draft->inputs[i].dtype) {
            fill_sizes(sketch, i, sized);
        }
    }
}

static void write_input(Sketch *sketch, uint32_t input) {
    const OpdockOpDef *op = sketch->examiner->op;
    const DraftTensor *tensor = &sketch->draft.inputs[input];
    const Terms *terms = &sketch->terms;
    const int *sizes = terms->sizes[input];
    const bool is_named = input < op->inputs_count;
    const bool is_sparse = tensor->stype != OPDOCK_DENSE;
    ADD_TEXT(sketch->line, " %s%s%s%s%s[", is_named ? OPDOCK_AT(op, inputs, input)->name : "",
             is_named ? "=" : "", is_sparse ? opdock_storage_name(tensor->stype) : "",
             is_sparse ? ":" : "", opdock_dtype_name(tensor->dtype));
    for (int32_t d = 0; d < tensor->ndim; d++) {
        ADD_TEXT(sketch->line, "%s%s", d ? "," : "",
                 term_text(terms, sizes[d], sketch->prefix).text);
    }
    ADD_TEXT(sketch->line, "]");
    if (gives_nnz(sketch, input)) {
        ADD_TEXT(sketch->line, "{%s}", term_text(terms, sizes[NNZ_AXIS], sketch->prefix).text);
    }
    if (!isnan(tensor->low)) {
        const End *ends = terms->ends[input];
        const bool is_whole = dtype_is_whole(tensor->dtype);
        ADD_TEXT(sketch->line, "(%s,%s)",
                 bound_text(sketch, ends[0], ends[0].is_open, tensor->low).text,
                 bound_text(sketch, ends[1], is_whole && !ends[1].is_open, tensor->high).text);
    }
}

/* Writes the line, and says whether it is valid. */
static bool line_holds(Sketch *sketch) {
    const OpdockOpDef *op = sketch->examiner->op;
    *sketch->line = '\0';
    for (uint32_t i = 0; i < sketch->draft.num_inputs; i++) {
        if (sketch->draft.inputs[i].dtype) {
            write_input(sketch, i);
        }
    }
    for (uint32_t i = 0; i < op->attrs_count; i++) {
        const int term = sketch->terms.attrs[i];
        const Phrase value =
            term ? term_text(&sketch->terms, term, sketch->prefix) : sketch->attrs[i];
        if (*value.text) {
            ADD_TEXT(sketch->line, " %s=%s", OPDOCK_AT(op, attrs, i)->name, value.text);
        }
    }
    ADD_TEXT(sketch->line, "%s", sketch->pins);
    memmove(sketch->line, sketch->line + (*sketch->line == ' '), sizeof sketch->line - 1);
    return trial_line(sketch->examiner, sketch->line);
}

/* ---- Values -------------------------------------------------------------------------------- */

/* Later attempts range wider, and try what is near the numbers of the rule. A size of 1 comes last,
 * since it meets many requirements in a way that tests little. */
static int64_t draw_size(const Terms *terms, int attempt, Random *random) {
    if (attempt < PLAIN_ATTEMPTS || random_one_in(random, 3)) {
        return random_between(random, 2, 6);
    }
    const Term *term = &terms->all[random_between(random, 1, terms->count)];
    if (term->operation == OPDOCK_STEP_NUMBER && term->number > 1 && term->number < INT32_MAX) {
        return term->number * random_between(random, 1, 2) + random_below(random, 3) / 2;
    }
    return random_between(random, attempt < SOLVE_ATTEMPTS / 2 ? 2 : 0, 4 + attempt / 16);
}

static bool has_negative_size(const Draft *draft) {
    bool found = false;
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        for (int32_t d = 0; draft->inputs[i].dtype && d < draft->inputs[i].ndim; d++) {
            found |= draft->inputs[i].shape[d] < 0;
        }
    }
    return found;
}

/* No free size is 0, since a call without values would satisfy nearly any rule. */
OpdockStatus sketch_solve(Sketch *sketch, Random *random, OpdockError *error) {
    Terms *terms = &sketch->terms;
    sketch_fill_draft(sketch, true); /* This makes the variables that the rule has not used. */
    int64_t given[OPDOCK_MAX_ARGS];
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        given[i] = terms->all[terms->attrs[i]].number;
    }
    OpdockStatus status = OPDOCK_INVALID;
    for (int attempt = 0; status != OPDOCK_OK && attempt < SOLVE_ATTEMPTS; attempt++) {
        for (int t = 1; t <= terms->count; t++) {
            if (term_is_free(terms, t)) {
                const int64_t size = draw_size(terms, attempt, random);
                terms->all[t].number = size ?: !terms->all[t].is_attr;
            }
        }
        for (int i = 0; attempt >= PLAIN_ATTEMPTS && i < OPDOCK_MAX_ARGS; i++) {
            if (terms->attrs[i] && random_one_in(random, 2)) {
                terms->all[terms->attrs[i]].number = given[i];
            }
        }
        sketch_fill_draft(sketch, true);
        status = !has_negative_size(&sketch->draft) && draft_complete(&sketch->draft, random)
                     ? trial_draft(sketch->examiner, &sketch->draft, error)
                     : io_malformed(error, "no tensors fit its sizes and intervals");
    }
    return status;
}

/* ---- Names --------------------------------------------------------------------------------- */

/* A name that stands for the whole variable is the rule's, so that a user can set it. */
static int new_name(Sketch *sketch, int variable) {
    return term_add(&sketch->terms, (Term){TERM_NAME, .number = sketch->num_names + 1,
                                           .word = sketch->terms.all[variable].word});
}

/* Spells the variable as a new name times `scale`, plus `offset`, if the line stays valid. Either
 * term may be none. */
static bool try_form(Sketch *sketch, int variable, int scale, int offset) {
    Terms *terms = &sketch->terms;
    const int count = terms->count;
    int form = new_name(sketch, scale || offset ? 0 : variable);
    form = scale ? term_join(terms, OPDOCK_STEP_MUL, scale, form) : form;
    form = offset ? term_join(terms, OPDOCK_STEP_ADD, form, offset) : form;
    terms->all[variable].form = form;
    if (form && line_holds(sketch)) {
        sketch->num_names++;
        return true;
    }
    terms->all[variable].form = 0;
    terms->count = count;
    return false;
}

static bool is_still_a_number(const Terms *terms, int term) {
    return term_is_free(terms, term) && !terms->all[term].form;
}

/* These forms serve a size that is free, or is not 0. */
static void try_plain_forms(Sketch *sketch, int variable) {
    const int one = term_number(&sketch->terms, 1);
    (void)(try_form(sketch, variable, 0, 0) || try_form(sketch, variable, 0, one));
}

/* These serve a size that is at least another, or a multiple of it. */
static void try_relative_forms(Sketch *sketch, int variable) {
    const Terms *terms = &sketch->terms;
    for (int other = 1; other <= terms->count && !terms->all[variable].form; other++) {
        (void)(is_still_a_number(terms, other) && other != variable &&
               terms_are_related(terms, variable, other) &&
               (try_form(sketch, variable, 0, other) || try_form(sketch, variable, other, 0) ||
                try_form(sketch, variable, other, other)));
    }
}

/* These serve a size that is even, or has a least value, a divisor or both. */
static void try_numeric_forms(Sketch *sketch, int variable) {
    Terms *terms = &sketch->terms;
    const int64_t value = terms->all[variable].number;
    const int own = value > 0 ? term_number(terms, value) : 0;
    bool found = !own || try_form(sketch, variable, term_number(terms, 2), 0);
    for (int64_t least = 2; !found && least < value && least <= MOST_PINNED; least++) {
        found = try_form(sketch, variable, 0, term_number(terms, least));
    }
    (void)(found || try_form(sketch, variable, 0, own) || try_form(sketch, variable, own, 0) ||
           try_form(sketch, variable, own, own));
}

/* Appends an alternative to a text of the line, if the line stays valid. */
static void try_alternative(Sketch *sketch, char *text, size_t room, const char *alternative) {
    const size_t length = strlen(text);
    add_text(text, room, "|%.*s", (int)strcspn(alternative, "|"), alternative);
    if (strlen(text) + 1 == room || !line_holds(sketch)) {
        text[length] = '\0';
    }
}

/* A size that cannot grow is pinned to the small values that it can have. */
static void try_pins(Sketch *sketch, int variable) {
    const int64_t value = sketch->terms.all[variable].number;
    const size_t length = strlen(sketch->pins);
    ADD_TEXT(sketch->pins, " %s=%" PRId64,
             term_text(&sketch->terms, new_name(sketch, variable), sketch->prefix).text, value);
    if (!try_form(sketch, variable, 0, 0)) {
        sketch->pins[length] = '\0';
        return;
    }
    for (int other = 0; other <= MOST_PINNED; other++) {
        if (other != value) {
            try_alternative(sketch, sketch->pins, sizeof sketch->pins, phrase("%d", other).text);
        }
    }
}

static void try_other_choices(Sketch *sketch, uint32_t attr) {
    const Phrase own = sketch->attrs[attr];
    const char *choice = attr_alternatives(OPDOCK_AT(sketch->examiner->op, attrs, attr));
    for (; *own.text && choice; choice = next_alternative(choice)) {
        if (strcmp(phrase("%.*s", (int)strcspn(choice, "|"), choice).text, own.text) != 0) {
            try_alternative(sketch, sketch->attrs[attr].text, sizeof own.text, choice);
        }
    }
}

/* A line takes a name that an attribute or an input has for that one. The rule's are taken too. */
static void choose_prefix(Sketch *sketch) {
    SET_TEXT(sketch->prefix, "n");
    for (bool clashes = true; clashes && strlen(sketch->prefix) + 1 < sizeof sketch->prefix;) {
        clashes = false;
        for (int i = 1; i <= SAMPLE_MAX_NAMES; i++) {
            clashes |=
                strstr(sketch->examiner->op->shapes, phrase("%s%d", sketch->prefix, i).text) ||
                find_attr(sketch->examiner->op, phrase("%s%d", sketch->prefix, i).text) ||
                find_input(sketch->examiner->op, phrase("%s%d=", sketch->prefix, i).text) <
                    OPDOCK_MAX_ARGS;
        }
        ADD_TEXT(sketch->prefix, "%s", clashes ? "_" : "");
    }
}

bool sketch_generalise(Sketch *sketch) {
    static void (*const rounds[])(Sketch *, int) = {try_plain_forms, try_relative_forms,
                                                    try_plain_forms, try_numeric_forms, try_pins};
    choose_prefix(sketch);
    sketch->num_names = 0;
    *sketch->pins = '\0';
    if (!line_holds(sketch)) {
        return false;
    }
    for (int round = 0; round < COUNT_OF(rounds); round++) {
        for (int term = 1; term <= sketch->terms.count; term++) {
            const Term *each = &sketch->terms.all[term];
            const bool is_unwritten = !each->is_attr && !gives_nnz(sketch, each->input) &&
                                      term == sketch->terms.sizes[each->input][NNZ_AXIS];
            if (is_still_a_number(&sketch->terms, term) && !is_unwritten) {
                rounds[round](sketch, term);
            }
        }
    }
    for (uint32_t i = 0; i < sketch->examiner->op->attrs_count; i++) {
        try_other_choices(sketch, i);
    }
    return line_holds(sketch);
}
