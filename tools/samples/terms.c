#include "terms.h"

#include "sample.h"

enum { MAX_WEIGHT = 256 }; /* A heavier term is left out, so that walking one stays quick. */

int term_add(Terms *terms, Term term) {
    term.weight = 1 + terms->all[term.left].weight + terms->all[term.right].weight;
    if (terms->count == MAX_TERMS - 1 || term.weight > MAX_WEIGHT) {
        return 0;
    }
    terms->all[++terms->count] = term;
    return terms->count;
}

int term_number(Terms *terms, int64_t number) {
    return term_add(terms, (Term){OPDOCK_STEP_NUMBER, .number = number});
}

int term_join(Terms *terms, int32_t operation, int left, int right) {
    return left && right ? term_add(terms, (Term){operation, .left = left, .right = right}) : 0;
}

int term_of_size(Terms *terms, int input, int axis) {
    int *size = &terms->sizes[input][axis];
    *size = *size ?: term_add(terms, (Term){TERM_VARIABLE, .input = input});
    return *size;
}

bool term_is_free(const Terms *terms, int term) {
    return terms->all[term].operation == TERM_VARIABLE && !terms->all[term].definition;
}

bool term_has(const Terms *terms, int term, int part) {
    const Term *each = &terms->all[term];
    return term && (term == part || (!part && each->operation == TERM_NAME) ||
                    term_has(terms, each->definition ?: each->form ?: each->left, part) ||
                    term_has(terms, each->right, part));
}

bool terms_are_related(const Terms *terms, int a, int b) {
    bool found = false;
    for (int t = 1; t <= terms->count && !found; t++) {
        found = terms->all[t].operation == TERM_REQUIREMENT && term_has(terms, t, a) &&
                term_has(terms, t, b);
    }
    return found;
}

/* ---- Values -------------------------------------------------------------------------------- */

int64_t size_arithmetic(int32_t operation, int64_t a, int64_t b) {
    const bool divides = b != 0 && !(a == INT64_MIN && b == -1);
    const bool rounds_down = divides && a % b != 0 && (a < 0) != (b < 0);
    switch (operation) {
    case OPDOCK_STEP_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case OPDOCK_STEP_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case OPDOCK_STEP_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case OPDOCK_STEP_DIV:
        return divides ? a / b - rounds_down : 0;
    case OPDOCK_STEP_MOD:
        return divides ? a % b + (rounds_down ? b : 0) : 0;
    case OPDOCK_STEP_MIN:
        return a < b ? a : b;
    case OPDOCK_STEP_MAX:
        return a > b ? a : b;
    default:
        return a == 1 ? b : a;
    }
}

int64_t term_value(const Terms *terms, int term) {
    const Term *each = &terms->all[term];
    return each->definition ? term_value(terms, each->definition)
           : each->left     ? size_arithmetic(each->operation, term_value(terms, each->left),
                                              term_value(terms, each->right))
                            : each->number;
}

/* A sample's sizes have no parentheses, so a product of sums is multiplied out. */
static Phrase multiply_out(const char *left, const char *right) {
    Phrase product = {""};
    for (const char *a = left; *a; a += strcspn(a, "+"), a += *a == '+') {
        for (const char *b = right; *b; b += strcspn(b, "+"), b += *b == '+') {
            ADD_TEXT(product.text, "%s%.*s*%.*s", *product.text ? "+" : "", (int)strcspn(a, "+"), a,
                     (int)strcspn(b, "+"), b);
        }
    }
    return product;
}

Phrase term_text(const Terms *terms, int term, const char *prefix) {
    const Term *each = &terms->all[term];
    if (each->definition || each->form) {
        return term_text(terms, each->definition ?: each->form, prefix);
    }
    if (each->operation == TERM_NAME) {
        return each->word ? phrase("%.*s", (int)word_length(each->word), each->word)
                          : phrase("%s%" PRId64, prefix, each->number);
    }
    if ((each->operation == OPDOCK_STEP_ADD || each->operation == OPDOCK_STEP_MUL) &&
        term_has(terms, term, 0)) {
        const Phrase left = term_text(terms, each->left, prefix);
        const Phrase right = term_text(terms, each->right, prefix);
        if (*left.text != '-' && *right.text != '-') {
            return each->operation == OPDOCK_STEP_ADD ? phrase("%s+%s", left.text, right.text)
                                                      : multiply_out(left.text, right.text);
        }
    }
    return phrase("%" PRId64, term_value(terms, term));
}

/* ---- Steps --------------------------------------------------------------------------------- */

static int resolved(const Terms *terms, int term) {
    while (terms->all[term].definition) {
        term = terms->all[term].definition;
    }
    return term;
}

static bool define(Terms *terms, int variable, int term) {
    variable = resolved(terms, variable);
    const bool can = term && term_is_free(terms, variable) && !term_has(terms, term, variable);
    if (can) {
        Term *root = &terms->all[resolved(terms, term)];
        root->word = root->word ?: terms->all[variable].word;
        terms->all[variable].definition = term;
    }
    return can;
}

/* Samples cannot say a - b or a / b. So each becomes a new variable c, with a = c + b or c * b. */
static void invert(Terms *terms, int term) {
    const Term each = terms->all[term];
    if (!each.left || each.definition) {
        return;
    }
    invert(terms, each.left);
    invert(terms, each.right);
    if (each.operation == OPDOCK_STEP_SUB || each.operation == OPDOCK_STEP_DIV) {
        const int32_t inverse =
            each.operation == OPDOCK_STEP_SUB ? OPDOCK_STEP_ADD : OPDOCK_STEP_MUL;
        const int result = term_add(terms, (Term){.operation = TERM_VARIABLE});
        if (define(terms, each.left, term_join(terms, inverse, result, each.right))) {
            terms->all[term].definition = result;
        } else {
            (void)define(terms, result, term); /* It is not needed. */
        }
    }
}

static void note_bound(Terms *terms, int term) {
    if (term) {
        terms->all[term].is_bound = true;
        note_bound(terms, terms->all[term].left);
        note_bound(terms, terms->all[term].right);
    }
}

/* An equality that defines nothing is left to the search for values, as other requirements are. */
static void equate(Terms *terms, int a, int b) {
    invert(terms, a);
    invert(terms, b);
    (void)(define(terms, b, a) || define(terms, a, b));
}

static int broadcast(Terms *terms, int a, int b) {
    const int64_t way = terms->random ? random_below(terms->random, 4) : 0;
    const int one = way == 2 ? a : b;
    if (way >= 2 && define(terms, one, term_number(terms, 1))) {
        terms->stretched |= UINT64_C(1) << terms->all[one].input;
        return one == a ? b : a;
    }
    equate(terms, a, b);
    return a;
}

static int attr_term(Terms *terms, int64_t attr, int64_t value) {
    int *term = &terms->attrs[attr];
    if (!(terms->given_attrs >> attr & 1)) {
        return term_number(terms, value);
    }
    *term = *term ?: term_add(terms, (Term){TERM_VARIABLE, .number = value, .is_attr = true});
    return *term;
}

static void note_end(Terms *terms, int64_t input, int64_t bound, int64_t flags) {
    const bool is_real = flags & OPDOCK_BOUND_REAL;
    const End end = {is_real ? 0 : (int)bound, is_real ? real_of_bits(bound) : 0,
                     flags & OPDOCK_BOUND_OPEN};
    terms->ends[input][(flags & OPDOCK_BOUND_UPPER) != 0] = end;
    terms->bounded |= UINT64_C(1) << input;
    note_bound(terms, end.term);
}

int64_t terms_record(void *context, int32_t operation, int64_t a, int64_t b, int64_t c) {
    Terms *terms = context;
    switch (operation) {
    case OPDOCK_STEP_NUMBER:
        return term_number(terms, a);
    case OPDOCK_STEP_INPUT:
    case OPDOCK_STEP_INPUT_NNZ:
        return term_of_size(terms, (int)a, operation == OPDOCK_STEP_INPUT ? (int)b : NNZ_AXIS);
    case OPDOCK_STEP_ATTR:
        return attr_term(terms, a, b);
    case OPDOCK_STEP_CHOSEN_BY: /* With another value the steps would be others. */
        terms->given_attrs &= ~(UINT64_C(1) << a);
        (void)define(terms, terms->attrs[a],
                     term_number(terms, terms->all[terms->attrs[a]].number));
        return 0;
    case OPDOCK_STEP_BROADCAST:
        return broadcast(terms, (int)a, (int)b);
    case OPDOCK_STEP_EQUAL:
    case OPDOCK_STEP_AT_MOST:
        note_bound(terms, term_join(terms, TERM_REQUIREMENT, (int)a, (int)b));
        if (operation == OPDOCK_STEP_EQUAL) {
            equate(terms, (int)a, (int)b);
        }
        return 0;
    case OPDOCK_STEP_NAME:
        terms->all[a].word = terms->rule ? terms->rule + b : NULL;
        return 0;
    case OPDOCK_STEP_BOUND:
        note_end(terms, a, b, c);
        return 0;
    default:
        return operation >= OPDOCK_STEP_ADD && operation <= OPDOCK_STEP_MAX
                   ? term_join(terms, operation, (int)a, (int)b)
                   : 0;
    }
}
