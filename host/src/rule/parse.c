/* This is a recursive descent, with a function for each line of the grammar. After the first error
 * nothing more is taken, so every loop ends, and the functions return a node that nobody reads. */
#include <errno.h>

#include "base/names.h"
#include "rule.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define DIGITS "0123456789"
#define SPACES " \n"

enum { NODES_AT_ONCE = 32 };
enum { IN_FACTS = 2 }; /* the part of a rule after OPDOCK_INPUT and OPDOCK_OUTPUT */

/* How a name has been used so far. */
typedef struct Uses {
    int total, in_facts;
    int alone[2]; /* as a whole axis or nnz of an input, and of an output */
    bool is_marked;
} Uses;

typedef struct Parser {
    const OpdockOpDef *op;
    Rule *rule;
    const char *next;  /* never at a space */
    const char *taken; /* the end of the last token */
    int part;
    int depth;
    Uses uses[MAX_RULE_NAMES];
    Arena **arena;
    Node *unused_nodes;
    int num_unused;
    Node void_node;
    OpdockStatus status;
    ptrdiff_t place; /* of the error */
    OpdockError *error;
} Parser;

typedef struct Word {
    const char *text;
    int length;
} Word;

/* ---- Tokens -------------------------------------------------------------------------------- */

PRINTF_LIKE(3) static Node *refuse(Parser *parser, const char *at, const char *format, ...) {
    if (parser->status == OPDOCK_OK) {
        parser->status = OPDOCK_BAD_PLUGIN;
        va_list args;
        va_start(args, format);
        error_set_list(parser->error, parser->status, format, args);
        va_end(args);
        parser->place = at - parser->rule->text;
        parser->next = "";
    }
    return &parser->void_node;
}

static void run_out_of_memory(Parser *parser) {
    parser->status = out_of_memory(parser->error);
    parser->next = "";
}

static Node *expected(Parser *parser, const char *what) {
    return refuse(parser, parser->next, "expected %s", what);
}

static void advance(Parser *parser, size_t length) {
    parser->taken = parser->next + length;
    parser->next = parser->taken + strspn(parser->taken, SPACES);
}

static bool is_next(const Parser *parser, const char *token) {
    return strncmp(parser->next, token, strlen(token)) == 0;
}

static bool take(Parser *parser, const char *token) {
    const bool found = is_next(parser, token);
    if (found) {
        advance(parser, strlen(token));
    }
    return found;
}

static void require(Parser *parser, const char *token, const char *what) {
    if (!take(parser, token)) {
        expected(parser, what);
    }
}

static Word next_word(const Parser *parser) {
    const bool starts = strspn(parser->next, LETTERS) > 0;
    return (Word){parser->next, starts ? (int)strspn(parser->next, LETTERS DIGITS) : 0};
}

static bool word_is(Word word, const char *text) {
    return strncmp(word.text, text, word.length) == 0 && !text[word.length];
}

static bool take_word(Parser *parser, const char *text) {
    return word_is(next_word(parser), text) && take(parser, text);
}

/* Returns whether the next word has `token` after it. */
static bool word_precedes(const Parser *parser, const char *token) {
    const char *rest = parser->next + next_word(parser).length;
    return rest > parser->next && strncmp(rest + strspn(rest, SPACES), token, strlen(token)) == 0;
}

/* Functions are known by their parenthesis, so an attribute may be named "min". */
static bool take_function(Parser *parser, const char *name) {
    return word_precedes(parser, "(") && take_word(parser, name) && take(parser, "(");
}

static bool number_is_next(const Parser *parser) {
    return strspn(parser->next + (*parser->next == '-'), DIGITS) > 0;
}

static int64_t parse_number(Parser *parser) {
    if (!number_is_next(parser)) {
        expected(parser, "a number");
        return 0;
    }
    char *end = NULL;
    errno = 0;
    const int64_t number = strtoll(parser->next, &end, 10);
    if (errno) {
        expected(parser, "a number that fits in 64 bits");
    } else {
        advance(parser, end - parser->next);
    }
    return number;
}

/* ---- Nodes and names ----------------------------------------------------------------------- */

/* Stores a node that was parsed from `start` up to the last token. */
static Node *make(Parser *parser, const char *start, Node node) {
    if (parser->status == OPDOCK_OK && parser->num_unused == 0) {
        parser->unused_nodes = arena_zeros(parser->arena, NODES_AT_ONCE * sizeof node);
        parser->num_unused = NODES_AT_ONCE;
        if (!parser->unused_nodes) {
            run_out_of_memory(parser);
        }
    }
    if (parser->status != OPDOCK_OK) {
        return &parser->void_node;
    }
    node.text = start;
    node.length = (int32_t)(parser->taken - start);
    Node *made = &parser->unused_nodes[--parser->num_unused];
    *made = node;
    return made;
}

static Node *join(Parser *parser, const char *start, NodeKind kind, int32_t index, const Node *left,
                  const Node *right) {
    return make(parser, start, (Node){kind, .index = index, .left = left, .right = right});
}

static Node *nested(Parser *parser, Node *(*parse)(Parser *)) {
    if (parser->depth == MAX_RULE_NESTING) {
        return refuse(parser, parser->next, "it nests more than %d deep", MAX_RULE_NESTING);
    }
    parser->depth++;
    Node *node = parse(parser);
    parser->depth--;
    return node;
}

static int32_t find_attr(const Parser *parser, Word word) {
    for (uint32_t i = 0; i < parser->op->attrs_count; i++) {
        if (word_is(word, parser->op->attrs[i].name)) {
            return (int32_t)i;
        }
    }
    return NO_INDEX;
}

static int32_t parse_input(Parser *parser, const char *what) {
    for (uint32_t i = 0; i < parser->op->inputs_count; i++) {
        if (take_word(parser, parser->op->inputs[i].name)) {
            return (int32_t)i;
        }
    }
    expected(parser, what);
    return 0;
}

static bool is_reserved(Word word) {
    static const char *const reserved[] = {"_", "if", "else", "and", "or", "not", "like"};
    bool found = false;
    for (size_t i = 0; i < sizeof reserved / sizeof *reserved; i++) {
        found |= word_is(word, reserved[i]);
    }
    return found;
}

/* Takes a word, or "...", as the name of a size or of a group. */
static int32_t take_name(Parser *parser, Word word, bool is_group) {
    Rule *rule = parser->rule;
    if (!word.length || is_reserved(word) || find_attr(parser, word) != NO_INDEX) {
        expected(parser, "a name that no attribute has");
        return 0;
    }
    int32_t i = 0;
    while (i < rule->num_names && (rule->names[i].length != word.length ||
                                   memcmp(rule->names[i].text, word.text, word.length) != 0)) {
        i++;
    }
    if (i == MAX_RULE_NAMES) {
        refuse(parser, word.text, "it has more than %d names", MAX_RULE_NAMES);
        return 0;
    }
    if (i == rule->num_names) {
        rule->names[rule->num_names++] = (RuleName){word.text, word.length, is_group, NULL};
    }
    if (rule->names[i].is_group != is_group) {
        refuse(parser, word.text, "'%.*s' names both a size and a group", word.length, word.text);
        return 0;
    }
    advance(parser, word.length);
    parser->uses[i].total++;
    parser->uses[i].in_facts += parser->part == IN_FACTS;
    return i;
}

static bool group_is_next(const Parser *parser) {
    return is_next(parser, "...") || is_next(parser, "*");
}

static int32_t parse_group(Parser *parser) {
    if (is_next(parser, "...")) {
        return take_name(parser, (Word){parser->next, 3}, true);
    }
    require(parser, "*", "a group, such as ... or *rest");
    return take_name(parser, next_word(parser), true);
}

/* ---- Conditions ---------------------------------------------------------------------------- */

static int64_t parse_storage(Parser *parser) {
    for (OpdockStorage stype = 0; opdock_storage_name(stype); stype++) {
        if (take_word(parser, opdock_storage_name(stype))) {
            return stype;
        }
    }
    expected(parser, "a storage type");
    return 0;
}

static int64_t parse_choice(Parser *parser, const char *choices) {
    const size_t length = strspn(parser->next, LETTERS DIGITS);
    const int32_t place = find_choice(choices, parser->next, length);
    if (place < 0) {
        refuse(parser, parser->next, "expected one of %s", choices);
    } else {
        advance(parser, length);
    }
    return place;
}

/* Parses the values after "=", any of which may be the one. */
static Node *parse_values(Parser *parser, const char *start, NodeKind kind, int32_t index) {
    const char *choices = kind == NODE_ATTR_IS ? parser->op->attrs[index].choices : NULL;
    Node *any = NULL;
    do {
        const int64_t value = kind == NODE_STORAGE_IS ? parse_storage(parser)
                              : choices               ? parse_choice(parser, choices)
                                                      : parse_number(parser);
        Node *test = make(parser, start, (Node){kind, .index = index, .number = value});
        any = any ? join(parser, start, NODE_OR, 0, any, test) : test;
    } while (take(parser, "|"));
    return any;
}

static Node *parse_attr_test(Parser *parser, int32_t index) {
    const OpdockAttrDef *attr = &parser->op->attrs[index];
    const char *start = parser->next;
    advance(parser, strlen(attr->name));
    if (attr->type == OPDOCK_ATTR_BOOL) {
        return make(parser, start, (Node){NODE_ATTR_IS, .index = index, .number = true});
    }
    const bool has_values = attr->type == OPDOCK_ATTR_INT || attr->type == OPDOCK_ATTR_CHOICE;
    if (has_values && take(parser, "=")) {
        return parse_values(parser, start, NODE_ATTR_IS, index);
    }
    return attr->flags & OPDOCK_ATTR_OPTIONAL
               ? make(parser, start, (Node){NODE_HAS_ATTR, .index = index})
           : has_values
               ? expected(parser, "\"=\"")
               : refuse(parser, start, "expected a bool, int, choice or optional attribute");
}

static Node *parse_test(Parser *parser) {
    const char *start = parser->next;
    if (take_word(parser, "not")) {
        return join(parser, start, NODE_NOT, 0, nested(parser, parse_test), NULL);
    }
    if (take_function(parser, "rank")) {
        const int32_t input = parse_input(parser, "the name of an input");
        require(parser, ")", "\")\"");
        require(parser, "=", "\"=\"");
        return parse_values(parser, start, NODE_RANK_IS, input);
    }
    const int32_t attr = find_attr(parser, next_word(parser));
    if (attr != NO_INDEX) {
        return parse_attr_test(parser, attr);
    }
    const int32_t input = parse_input(parser, "an attribute or an input, since no size may choose");
    return take(parser, "=") ? parse_values(parser, start, NODE_STORAGE_IS, input)
                             : make(parser, start, (Node){NODE_HAS_INPUT, .index = input});
}

static Node *parse_conjunction(Parser *parser) {
    const char *start = parser->next;
    Node *all = parse_test(parser);
    while (take_word(parser, "and")) {
        all = join(parser, start, NODE_AND, 0, all, parse_test(parser));
    }
    return all;
}

static Node *parse_condition(Parser *parser) {
    const char *start = parser->next;
    Node *any = parse_conjunction(parser);
    while (take_word(parser, "or")) {
        any = join(parser, start, NODE_OR, 0, any, parse_conjunction(parser));
    }
    return any;
}

static Node *parse_else(Parser *parser, const Node *first, const Node *condition,
                        Node *(*parse_other)(Parser *)) {
    const Node *other =
        take_word(parser, "else") ? nested(parser, parse_other) : expected(parser, "\"else\"");
    return make(parser, first->text,
                (Node){NODE_IF, .left = first, .right = other, .condition = condition});
}

/* Parses the "if ... else ..." that may follow `first`. */
static Node *parse_cases(Parser *parser, Node *first, Node *(*parse_other)(Parser *)) {
    return take_word(parser, "if") ? parse_else(parser, first, parse_condition(parser), parse_other)
                                   : first;
}

/* ---- Sizes --------------------------------------------------------------------------------- */

static Node *parse_size(Parser *parser);

static Node *parse_attr_size(Parser *parser, int32_t index) {
    const OpdockAttrDef *attr = &parser->op->attrs[index];
    const char *start = parser->next;
    advance(parser, strlen(attr->name));
    if (attr->type == OPDOCK_ATTR_INT) {
        return make(parser, start, (Node){NODE_ATTR, .index = index});
    }
    if (attr->type != OPDOCK_ATTR_INT_LIST) {
        return refuse(parser, start, "attribute '%s' is no int, so it cannot be a size",
                      attr->name);
    }
    require(parser, "[", "\"[\" and a place in the list");
    const int64_t place = parse_number(parser);
    require(parser, "]", "\"]\"");
    return make(parser, start, (Node){NODE_ITEM, .index = index, .number = place});
}

static Node *parse_extreme(Parser *parser, const char *start, int32_t operation) {
    const Node *left = nested(parser, parse_size);
    require(parser, ",", "\",\"");
    const Node *right = nested(parser, parse_size);
    require(parser, ")", "\")\"");
    return join(parser, start, NODE_OPERATION, operation, left, right);
}

static Node *parse_factor(Parser *parser) {
    const char *start = parser->next;
    if (number_is_next(parser)) {
        return make(parser, start, (Node){NODE_NUMBER, .number = parse_number(parser)});
    }
    if (take(parser, "(")) {
        const Node *inner = nested(parser, parse_size);
        require(parser, ")", "\")\"");
        return make(parser, start, *inner);
    }
    if (take_function(parser, "min")) {
        return parse_extreme(parser, start, OPDOCK_STEP_MIN);
    }
    if (take_function(parser, "max")) {
        return parse_extreme(parser, start, OPDOCK_STEP_MAX);
    }
    if (take_function(parser, "prod")) {
        const int32_t group = parse_group(parser);
        require(parser, ")", "\")\"");
        return make(parser, start, (Node){NODE_PRODUCT, .index = group});
    }
    const Word word = next_word(parser);
    if (!word.length || is_reserved(word)) {
        return expected(parser, "a size");
    }
    const int32_t attr = find_attr(parser, word);
    return attr != NO_INDEX
               ? parse_attr_size(parser, attr)
               : make(parser, start, (Node){NODE_NAME, .index = take_name(parser, word, false)});
}

static Node *parse_term(Parser *parser) {
    const char *start = parser->next;
    for (Node *term = parse_factor(parser);;) {
        const int32_t operation = take(parser, "*")   ? OPDOCK_STEP_MUL
                                  : take(parser, "/") ? OPDOCK_STEP_DIV
                                  : take(parser, "%") ? OPDOCK_STEP_MOD
                                                      : 0;
        if (!operation) {
            return term;
        }
        term = join(parser, start, NODE_OPERATION, operation, term, parse_factor(parser));
    }
}

static Node *parse_sum(Parser *parser) {
    const char *start = parser->next;
    for (Node *sum = parse_term(parser);;) {
        const int32_t operation = take(parser, "+")   ? OPDOCK_STEP_ADD
                                  : take(parser, "-") ? OPDOCK_STEP_SUB
                                                      : 0;
        if (!operation) {
            return sum;
        }
        sum = join(parser, start, NODE_OPERATION, operation, sum, parse_term(parser));
    }
}

static Node *parse_size(Parser *parser) {
    return parse_cases(parser, parse_sum(parser), parse_size);
}

/* ---- Shapes -------------------------------------------------------------------------------- */

/* Parses what follows "<=". */
static Node *parse_bound(Parser *parser, const char *start) {
    return join(parser, start, NODE_UNKNOWN, 0, take(parser, "?") ? NULL : parse_sum(parser), NULL);
}

static Node *parse_output_extent(Parser *parser) {
    const char *start = parser->next;
    if (is_next(parser, "?") || take(parser, "<=")) {
        return parse_bound(parser, start);
    }
    if (!word_precedes(parser, "<=")) {
        return parse_sum(parser);
    }
    const int32_t index = take_name(parser, next_word(parser), false);
    RuleName *name = &parser->rule->names[index];
    if (name->definition || parser->uses[index].alone[OPDOCK_INPUT]) {
        return refuse(parser, start, "'%.*s' has %s already", name->length, name->text,
                      name->definition ? "a bound" : "an input's size");
    }
    (void)take(parser, "<=");
    name->definition = parse_bound(parser, start);
    return make(parser, start, (Node){NODE_NAME, .index = index});
}

static Node *parse_extent(Parser *parser) {
    const char *start = parser->next;
    Node *extent = parser->part == OPDOCK_OUTPUT ? parse_output_extent(parser)
                   : take_word(parser, "_")      ? make(parser, start, (Node){.kind = NODE_ANY})
                                                 : parse_sum(parser);
    if (extent->kind == NODE_NAME) {
        parser->uses[extent->index].alone[parser->part]++;
    }
    return parse_cases(parser, extent, parse_extent);
}

static Node *parse_axes(Parser *parser) {
    const char *start = parser->next;
    const bool of_input = parser->part == OPDOCK_INPUT;
    Node axes = {NODE_NAME, .marks = of_input && take(parser, "~") ? MARK_BROADCAST : 0};
    if (group_is_next(parser)) {
        axes.kind = NODE_GROUP;
        axes.index = parse_group(parser);
    } else if (axes.marks || word_precedes(parser, "?") ||
               (of_input && word_precedes(parser, "@"))) {
        axes.index = take_name(parser, next_word(parser), false);
        axes.marks |= take(parser, "?") ? MARK_OPTIONAL : take(parser, "@") ? MARK_PLACED : 0;
    } else {
        return parse_extent(parser);
    }
    if (axes.marks & MARK_PLACED) {
        const Word word = next_word(parser);
        axes.number = find_attr(parser, word);
        if (axes.number == NO_INDEX || parser->op->attrs[axes.number].type != OPDOCK_ATTR_INT) {
            return expected(parser, "an int attribute");
        }
        advance(parser, word.length);
    }
    parser->uses[axes.index].alone[parser->part]++;
    parser->uses[axes.index].is_marked = true;
    return make(parser, start, axes);
}

/* An input's axes must be shared out in only one way. */
static const Node *parse_brackets(Parser *parser) {
    const Node *first = NULL;
    const Node **link = &first;
    int items = 0;
    int groups = 0;
    int placed = 0;
    while (!take(parser, "]") && parser->status == OPDOCK_OK) {
        if (items++) {
            require(parser, ",", "\",\" or \"]\"");
        }
        Node *axes = parse_axes(parser);
        groups = axes->marks & MARK_PLACED ? 0 : groups + (axes->kind == NODE_GROUP);
        placed += (axes->marks & MARK_PLACED) != 0;
        if (items > MAX_RULE_ITEMS) {
            refuse(parser, axes->text, "a shape has more than %d items", MAX_RULE_ITEMS);
        } else if (parser->part == OPDOCK_INPUT && (groups > 1 || placed > 1)) {
            refuse(parser, axes->text,
                   "an input may have one group, or one on each side of one \"@\"");
        }
        *link = axes;
        link = &axes->next;
    }
    return first;
}

static Node *parse_argument(Parser *parser) {
    const char *start = parser->next;
    Node shape = {NODE_SHAPE, .index = NO_INDEX};
    if (take(parser, "[")) {
        shape.marks = MARK_BRACKETS;
        shape.left = parse_brackets(parser);
    }
    if (parser->part == OPDOCK_OUTPUT && take_word(parser, "like")) {
        shape.index = parse_input(parser, "the name of an input");
    } else if (!shape.marks) {
        return expected(parser, parser->part == OPDOCK_OUTPUT ? "\"[\" or \"like\"" : "\"[\"");
    }
    if (take(parser, "{")) {
        shape.right = parse_extent(parser);
        require(parser, "}", "\"}\"");
    }
    return parse_cases(parser, make(parser, start, shape), parse_argument);
}

static Bound parse_interval_bound(Parser *parser) {
    Bound bound = {0};
    const char *end = read_real(parser->next, &bound.real);
    const char *digits = parser->next + (*parser->next == '-');
    const char after = end[strspn(end, SPACES)];
    if (end > digits + strspn(digits, DIGITS) && after && strchr(",])", after)) {
        advance(parser, end - parser->next);
    } else {
        bound.is_negated = !number_is_next(parser) && take(parser, "-");
        /* A sum could be read as negated in whole or in part, so it needs parentheses. */
        bound.size = bound.is_negated ? parse_factor(parser) : parse_size(parser);
    }
    return bound;
}

static bool is_fixed(const Bound *bound, double *value) {
    *value = bound->size ? (double)bound->size->number : bound->real;
    return !bound->size || (bound->size->kind == NODE_NUMBER && !bound->is_negated);
}

static const Interval *parse_interval(Parser *parser) {
    Interval interval = {.text = parser->next};
    const bool opens = take(parser, "(");
    if (!opens) {
        require(parser, "[", "an interval such as [0,n)");
    }
    interval.bounds[0] = parse_interval_bound(parser);
    interval.bounds[0].is_open = opens;
    require(parser, ",", "\",\"");
    interval.bounds[1] = parse_interval_bound(parser);
    interval.bounds[1].is_open = take(parser, ")");
    if (!interval.bounds[1].is_open) {
        require(parser, "]", "\"]\" or \")\"");
    }
    interval.length = (int32_t)(parser->taken - interval.text);
    double low = 0;
    double high = 0;
    if (is_fixed(&interval.bounds[0], &low) && is_fixed(&interval.bounds[1], &high) && low > high) {
        refuse(parser, interval.text, "expected an interval whose lower bound comes first");
    }
    Interval *made = arena_zeros(parser->arena, sizeof *made);
    if (made) {
        *made = interval;
    } else {
        run_out_of_memory(parser);
    }
    return made;
}

static void parse_side(Parser *parser, int part) {
    RuleSide *side = &parser->rule->sides[part];
    parser->part = part;
    if (!*parser->next || is_next(parser, "->") || is_next(parser, ";")) {
        return;
    }
    do {
        if (side->count == OPDOCK_MAX_ARGS) {
            refuse(parser, parser->next, "it has more than %d arguments", OPDOCK_MAX_ARGS);
            return;
        }
        side->arguments[side->count] = parse_argument(parser);
        if (part == OPDOCK_INPUT && take_word(parser, "in")) {
            parser->rule->intervals[side->count] = parse_interval(parser);
        }
        side->count++;
    } while (take(parser, ","));
    side->repeats = take(parser, "...");
    for (uint32_t i = side->count; part == OPDOCK_INPUT && side->repeats && i < OPDOCK_MAX_ARGS;
         i++) {
        parser->rule->intervals[i] = parser->rule->intervals[i - 1];
    }
}

/* ---- Facts --------------------------------------------------------------------------------- */

static Node *parse_batch(Parser *parser, const char *start) {
    const int32_t name =
        group_is_next(parser) ? parse_group(parser) : take_name(parser, next_word(parser), false);
    require(parser, ")", "\")\"");
    const Node *condition = take_word(parser, "if") ? parse_condition(parser) : NULL;
    return make(parser, start, (Node){NODE_BATCH, .index = name, .condition = condition});
}

/* No fact up to this one may have used the name, so definitions cannot form a cycle. */
static bool is_definition(const Parser *parser, const Node *fact) {
    const Node *left = fact->left;
    return fact->kind == NODE_EQUAL && !fact->condition && left->kind == NODE_NAME &&
           !parser->rule->names[left->index].definition && !parser->uses[left->index].is_marked &&
           parser->uses[left->index].in_facts == 1;
}

/* Returns NULL for a definition, which its name keeps. */
static Node *parse_fact(Parser *parser) {
    const char *start = parser->next;
    if (take_function(parser, "batch")) {
        return parse_batch(parser, start);
    }
    Node fact = {.left = parse_sum(parser)};
    const bool is_reversed = take(parser, ">");
    if (is_reversed || take(parser, "<")) {
        fact.kind = take(parser, "=") ? NODE_AT_MOST : NODE_LESS;
    } else {
        require(parser, "=", "one of = <= < >= >");
        if (is_next(parser, "=")) {
            (void)expected(parser, "a size; write = and not == for equality");
        }
        fact.kind = NODE_EQUAL;
    }
    fact.right = parse_sum(parser);
    fact.condition = take_word(parser, "if") ? parse_condition(parser) : NULL;
    if (fact.condition && word_is(next_word(parser), "else")) {
        fact.right = parse_else(parser, fact.right, fact.condition, parse_size);
        fact.condition = NULL;
    }
    if (is_definition(parser, &fact)) {
        parser->rule->names[fact.left->index].definition = fact.right;
        return NULL;
    }
    return make(parser, start,
                (Node){fact.kind, .left = is_reversed ? fact.right : fact.left,
                       .right = is_reversed ? fact.left : fact.right, .condition = fact.condition});
}

static void check_names(Parser *parser) {
    for (int32_t i = 0; i < parser->rule->num_names; i++) {
        const RuleName *name = &parser->rule->names[i];
        const Uses *uses = &parser->uses[i];
        if (!name->definition && !uses->alone[OPDOCK_INPUT]) {
            refuse(parser, name->text,
                   "'%.*s' is no attribute, and no input or earlier fact gives it%s", name->length,
                   name->text,
                   name->is_group ? "" : " (if the kernel does, add \"<=\" and a bound)");
        } else if (name->definition && name->definition->kind == NODE_UNKNOWN &&
                   (uses->total != uses->alone[OPDOCK_OUTPUT] || uses->is_marked)) {
            refuse(parser, name->text,
                   "only the kernel knows '%.*s', so it can only stand alone in an output",
                   name->length, name->text);
        }
    }
}

OpdockStatus rule_parse(const OpdockOpDef *op, Arena **arena, const Rule **rule, ptrdiff_t *place,
                        OpdockError *error) {
    const size_t length = strnlen(op->shapes, MAX_RULE_LENGTH + 1);
    if (length > MAX_RULE_LENGTH) {
        return FAIL(error, OPDOCK_BAD_PLUGIN, "its shape rule has more than %d characters",
                    MAX_RULE_LENGTH);
    }
    Rule *made = TRY_MEMORY(arena_zeros(arena, sizeof *made), error);
    made->text = TRY_MEMORY(arena_text(arena, op->shapes, length), error);
    Parser parser = {.op = op, .rule = made, .next = made->text, .arena = arena, .error = error};
    advance(&parser, 0);
    parse_side(&parser, OPDOCK_INPUT);
    require(&parser, "->", "\",\" or \"->\"");
    parse_side(&parser, OPDOCK_OUTPUT);
    parser.part = IN_FACTS;
    for (const Node **link = &made->facts; take(&parser, ";");) {
        Node *fact = parse_fact(&parser);
        *link = fact;
        link = fact ? &fact->next : link;
    }
    if (*parser.next) {
        expected(&parser, "\";\" or the end");
    }
    check_names(&parser);
    if (place) {
        *place = parser.place;
    } else if (parser.status == OPDOCK_BAD_PLUGIN) {
        error_wrap(error, parser.status, "at character %td of its shape rule, ", parser.place + 1);
        error_append(error, ": \"%s\"", made->text);
    }
    *rule = parser.status == OPDOCK_OK ? made : NULL;
    return parser.status;
}

static bool side_fits(const RuleSide *side, uint32_t count) {
    return side->repeats ? count + 1 >= side->count : count == side->count;
}

OpdockStatus rule_check_counts(const Rule *rule, const OpdockOpDef *op, OpdockError *error) {
    const RuleSide *inputs = &rule->sides[OPDOCK_INPUT];
    const RuleSide *outputs = &rule->sides[OPDOCK_OUTPUT];
    return side_fits(inputs, op->inputs_count) && side_fits(outputs, op->outputs_count)
               ? OPDOCK_OK
               : FAIL(error, OPDOCK_BAD_PLUGIN,
                      "its shape rule has %u inputs and %u outputs, but the operator has %u and "
                      "%u, counting saved ones: \"%s\"",
                      inputs->count, outputs->count, op->inputs_count, op->outputs_count,
                      rule->text);
}
