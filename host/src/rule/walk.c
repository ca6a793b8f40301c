#include "walk.h"

#include <math.h>

#include "evaluate.h"
#include "explain.h"
#include "match.h"

static RuleAttr read_attr(uint32_t type, const void *field) {
    switch (type) {
    case OPDOCK_ATTR_BOOL:
        return (RuleAttr){true, .number = *(const bool *)field};
    case OPDOCK_ATTR_INT:
        return (RuleAttr){*(const int64_t *)field != OPDOCK_UNSET_INT,
                          .number = *(const int64_t *)field};
    case OPDOCK_ATTR_FLOAT:
        return (RuleAttr){.is_set = !isnan(*(const double *)field)};
    case OPDOCK_ATTR_CHOICE:
        return (RuleAttr){*(const int32_t *)field >= 0, .number = *(const int32_t *)field};
    default:
        return (RuleAttr){*(const void *const *)field != NULL, .list = *(const void *const *)field};
    }
}

void rule_read_attrs(const OpdockOpDef *op, const void *record, RuleAttr *attrs) {
    for (uint32_t i = 0; i < op->attrs_count; i++) {
        union {
            bool flag;
            int64_t integer;
            double real;
            int32_t choice;
            const void *pointer;
        } field; /* the author's struct may be packed */
        memcpy(&field, (const char *)record + op->attrs[i].field_offset, op->attrs[i].field_size);
        attrs[i] = read_attr(op->attrs[i].type, &field);
    }
}

/* ---- Requirements -------------------------------------------------------------------------- */

static bool applies(Walker *walker, const Node *fact) {
    return !fact->condition || holds(walker, fact->condition);
}

static void check_requirement(Walker *walker, const Node *fact) {
    const Size left = evaluate(walker, fact->left);
    const Size right = evaluate(walker, fact->right);
    const bool is_met = fact->kind == NODE_EQUAL     ? left.number == right.number
                        : fact->kind == NODE_AT_MOST ? left.number <= right.number
                                                     : left.number < right.number;
    if (left.is_known && right.is_known && !is_met) {
        static const char *const signs[] = {
            [NODE_EQUAL] = "=", [NODE_AT_MOST] = "<=", [NODE_LESS] = "<"};
        refuse_sizes(walker, fact->left, fact->right, "it needs %.*s %s %.*s", TEXT_OF(fact->left),
                     signs[fact->kind], TEXT_OF(fact->right));
    }
    const int64_t token = fact->kind == NODE_LESS ? walker_step(walker, OPDOCK_STEP_ADD, left.token,
                                                                number_size(walker, 1).token, 0)
                                                  : left.token;
    (void)walker_step(walker, fact->kind == NODE_EQUAL ? OPDOCK_STEP_EQUAL : OPDOCK_STEP_AT_MOST,
                      token, right.token, 0);
}

/* ---- Intervals ----------------------------------------------------------------------------- */

static int64_t limit_of_real(double real, bool is_upper, bool is_open) {
    const double whole = is_upper ? floor(real) : ceil(real);
    const int64_t inward = is_open && whole == real ? is_upper ? -1 : 1 : 0;
    return whole >= 0x1p63 ? INT64_MAX : whole <= -0x1p63 ? INT64_MIN : (int64_t)whole + inward;
}

/* Returns the last integer that the bound allows. An unknown size, of an outline, allows all. */
static int64_t follow_bound(Walker *walker, uint32_t input, const Bound *bound, bool is_upper) {
    const int64_t flags =
        (is_upper ? OPDOCK_BOUND_UPPER : 0) | (bound->is_open ? OPDOCK_BOUND_OPEN : 0);
    if (!bound->size) {
        int64_t bits = 0;
        memcpy(&bits, &bound->real, sizeof bits);
        (void)walker_step(walker, OPDOCK_STEP_BOUND, input, bits, flags | OPDOCK_BOUND_REAL);
        return limit_of_real(bound->real, is_upper, bound->is_open);
    }
    Size size = evaluate(walker, bound->size);
    size = bound->is_negated ? negate(walker, bound->size, size) : size;
    (void)walker_step(walker, OPDOCK_STEP_BOUND, input, size.token, flags);
    if (!size.is_known) {
        return is_upper ? INT64_MAX : INT64_MIN;
    }
    int64_t limit = 0;
    return __builtin_add_overflow(size.number, bound->is_open ? is_upper ? -1 : 1 : 0, &limit)
               ? size.number
               : limit;
}

static void follow_intervals(Walker *walker) {
    const RuleCall *call = walker->call;
    for (uint32_t i = 0; i < call->op->inputs_count && walker->status == OPDOCK_OK; i++) {
        const Interval *interval = call->inputs[i] ? call->rule->intervals[i] : NULL;
        Limits unwanted;
        Limits *limits = call->limits ? &call->limits[i] : &unwanted;
        if (interval) {
            limits->least = follow_bound(walker, i, &interval->bounds[0], false);
            limits->most = follow_bound(walker, i, &interval->bounds[1], true);
        }
    }
}

/* ---- Outputs ------------------------------------------------------------------------------- */

/* This is one size of an output. If the kernel decides it, `size` is unknown. */
typedef struct Extent {
    Size size;
    struct PromisedSize promised;
    Label label;
} Extent;

static Extent exact_extent(Size size, Label label) {
    return (Extent){
        size, {size.is_known ? size.number : OPDOCK_UNKNOWN, INT64_MAX, NO_INDEX}, label};
}

/* Returns the token of a size that the kernel decides, with the number of its `bound`, if any. */
static Size unknown_size(Walker *walker, const Node *bound) {
    walker->may_overflow = true;
    Size size = bound ? evaluate(walker, bound) : (Size){0};
    walker->may_overflow = false;
    size.token = walker_step(walker, OPDOCK_STEP_UNKNOWN, size.token, bound != NULL, 0);
    return size;
}

static Extent unknown_extent(Size bound, int32_t name) {
    return (Extent){{.token = bound.token},
                    {OPDOCK_UNKNOWN, bound.is_known ? bound.number : INT64_MAX, name},
                    0};
}

static Extent extent_of(Walker *walker, const Node *node) {
    if (node->kind == NODE_UNKNOWN) {
        return unknown_extent(unknown_size(walker, node->left), NO_INDEX);
    }
    if (node->kind != NODE_NAME) {
        const Size size = evaluate(walker, node);
        if (node->kind != NODE_NUMBER) {
            (void)walker_step(walker, OPDOCK_STEP_AT_MOST, number_size(walker, 0).token, size.token,
                              0);
        }
        return exact_extent(size, 0);
    }
    const Node *unknown = walker->call->rule->names[node->index].definition;
    if (!unknown) {
        return exact_extent(evaluate(walker, node), label_of(node->index, 0));
    }
    Meaning *meaning = &walker->names[node->index];
    if (meaning->state == NAME_UNSEEN) {
        meaning->sizes[0] = unknown_size(walker, unknown->left);
        meaning->state = NAME_FIXED;
    }
    return unknown_extent(meaning->sizes[0], node->index);
}

static Extent checked_extent(Walker *walker, uint32_t output, const Node *item) {
    const Node *node = resolve(walker, item);
    const Extent extent = extent_of(walker, node);
    const int64_t size = extent.size.is_known ? extent.size.number : extent.promised.at_most;
    if (size < 0) {
        const Node *unknown =
            node->kind == NODE_NAME ? walker->call->rule->names[node->index].definition : NULL;
        refuse_sizes(walker, unknown ?: node, NULL,
                     "output '%s' would have a negative size, since %.*s is %" PRId64,
                     walker->call->op->outputs[output].name, TEXT_OF(unknown ?: node), size);
    }
    return extent;
}

static void add_axis(Walker *walker, uint32_t output, Promise *promise, Extent extent) {
    if (promise->ndim == OPDOCK_MAX_RANK) {
        walker_fail(walker, OPDOCK_INVALID, "output '%s' would have more than %d axes",
                    walker->call->op->outputs[output].name, OPDOCK_MAX_RANK);
        return;
    }
    (void)walker_step(walker, OPDOCK_STEP_OUTPUT, output, promise->ndim, extent.size.token);
    walker->labels[OPDOCK_OUTPUT][output][promise->ndim] = extent.label;
    promise->sizes[promise->ndim++] = extent.promised;
}

static void add_item(Walker *walker, uint32_t output, Promise *promise, const Node *item) {
    if (item->kind == NODE_GROUP) {
        const Meaning *group = meaning_of(walker, item->index);
        for (int i = group->count; i-- > 0;) {
            add_axis(walker, output, promise,
                     exact_extent(group->sizes[i], label_of(item->index, i)));
        }
    } else if (!(item->marks & MARK_OPTIONAL) ||
               walker->names[item->index].state >= NAME_BROADCAST) {
        add_axis(walker, output, promise, checked_extent(walker, output, item));
    }
}

/* An axis that has a name takes the name's size, which other inputs may have made known. */
static void add_axes_of_input(Walker *walker, uint32_t output, Promise *promise) {
    for (uint8_t d = 0; d < walker->call->inputs[promise->like]->ndim; d++) {
        const Label label = walker->labels[OPDOCK_INPUT][promise->like][d];
        const Meaning *meaning = label ? &walker->names[(label - 1) / OPDOCK_MAX_RANK] : NULL;
        const int from_end = (label - 1) % OPDOCK_MAX_RANK;
        const Size size = meaning && !(meaning->mixed >> from_end & 1)
                              ? meaning->sizes[from_end]
                              : input_size(walker, (Place){(uint8_t)promise->like, d});
        add_axis(walker, output, promise, exact_extent(size, label));
    }
}

static void add_nnz(Walker *walker, uint32_t output, Promise *promise, const Node *nnz) {
    const RuleCall *call = walker->call;
    const int32_t like = promise->like;
    Extent extent;
    if (!call->falls_back && like != NO_INDEX &&
        call->inputs[like]->stype == call->outputs[output]->stype) {
        (void)walker_step(walker, OPDOCK_STEP_OUTPUT_PATTERN, output, like, 0);
        extent = exact_extent(input_size(walker, (Place){(uint8_t)like, NNZ_AXIS}), 0);
    } else if (!call->falls_back && nnz) {
        extent = checked_extent(walker, output, nnz);
    } else {
        extent = unknown_extent(unknown_size(walker, NULL), NO_INDEX);
    }
    (void)walker_step(walker, OPDOCK_STEP_OUTPUT_NNZ, output, 0, extent.size.token);
    promise->sizes[NNZ_AXIS] = extent.promised;
}

static void describe_output(Walker *walker, uint32_t output, Promise *promise) {
    const Rule *rule = walker->call->rule;
    const Node *shape = resolve(walker, rule_argument(rule, OPDOCK_OUTPUT, output));
    promise->ndim = 0;
    promise->like = shape->index;
    if (shape->index != NO_INDEX && !walker_input(walker, shape->index)) {
        walker_fail(walker, OPDOCK_BAD_PLUGIN,
                    "its shape rule says \"%.*s\", but this call lacks that input: \"%s\"",
                    TEXT_OF(shape), rule->text);
        return;
    }
    if (!(shape->marks & MARK_BRACKETS)) {
        add_axes_of_input(walker, output, promise);
    }
    for (const Node *item = shape->left; item; item = item->next) {
        add_item(walker, output, promise, item);
    }
    if (walker->call->outputs && walker->call->outputs[output]->stype != OPDOCK_DENSE) {
        add_nnz(walker, output, promise, shape->right);
    }
}

/* ---- The batch ----------------------------------------------------------------------------- */

enum { UNFIT = -2 };

/* Returns the argument's axis that has the label, or NO_INDEX. It is UNFIT unless that is the only
 * one, and the argument is dense. */
static int batch_axis(const Walker *walker, uint32_t side, uint32_t position, Label label) {
    const RuleCall *call = walker->call;
    int axis = NO_INDEX;
    for (int d = 0; d <= NNZ_AXIS; d++) {
        if (walker->labels[side][position][d] == label) {
            const MXTensor *tensor =
                (side == OPDOCK_INPUT ? call->inputs : call->outputs)[position];
            axis = axis == NO_INDEX && d < NNZ_AXIS && tensor->stype == OPDOCK_DENSE ? d : UNFIT;
        }
    }
    return axis;
}

/* Returns whether the fact's name can be the batch of this call. A group offers its first axis. */
static bool tell_batch(Walker *walker, const Node *fact) {
    const OpdockOpDef *op = walker->call->op;
    const Meaning *meaning = &walker->names[fact->index];
    if (meaning->state < NAME_BROADCAST || !meaning->count ||
        meaning->mixed >> (meaning->count - 1) & 1) {
        return false;
    }
    const Label label = label_of(fact->index, meaning->count - 1);
    const uint32_t counts[] = {
        [OPDOCK_INPUT] = op->inputs_count, [OPDOCK_OUTPUT] = op->outputs_count};
    for (uint32_t side = 0; side < 2; side++) {
        for (uint32_t i = 0; i < counts[side]; i++) {
            const int axis = batch_axis(walker, side, i, label);
            if (axis == UNFIT || (axis == NO_INDEX && side == OPDOCK_OUTPUT)) {
                return false;
            }
        }
    }
    for (uint32_t side = 0; side < 2; side++) {
        for (uint32_t i = 0; i < counts[side]; i++) {
            const int axis = batch_axis(walker, side, i, label);
            if (axis != NO_INDEX) {
                (void)walker_step(walker, OPDOCK_STEP_BATCH, side, i, axis);
            }
        }
    }
    return true;
}

/* ---- The whole walk ------------------------------------------------------------------------ */

/* A walker is large, so only the part that this rule and operator use is cleared. */
static void start(Walker *walker, const RuleCall *call, OpdockError *error) {
    walker->call = call;
    walker->trail = (RuleTrail){0};
    walker->status = OPDOCK_OK;
    walker->error = error;
    walker->may_overflow = false;
    memset(walker->names, 0, call->rule->num_names * sizeof *walker->names);
    memset(walker->labels[OPDOCK_INPUT], 0, call->op->inputs_count * sizeof **walker->labels);
    memset(walker->labels[OPDOCK_OUTPUT], 0, call->op->outputs_count * sizeof **walker->labels);
}

OpdockStatus rule_walk(const RuleCall *call, Promise *promises, RuleTrail *trail,
                       OpdockError *error) {
    Walker walker;
    start(&walker, call, error);
    match_inputs(&walker);
    const Node *facts = call->rule->facts;
    for (const Node *fact = facts; fact && walker.status == OPDOCK_OK; fact = fact->next) {
        if (fact->kind != NODE_BATCH && applies(&walker, fact)) {
            check_requirement(&walker, fact);
        }
    }
    follow_intervals(&walker);
    for (uint32_t i = 0; i < call->op->outputs_count && walker.status == OPDOCK_OK; i++) {
        Promise unwanted;
        describe_output(&walker, i, promises ? &promises[i] : &unwanted);
    }
    for (const Node *fact = facts; fact && call->step; fact = fact->next) {
        if (fact->kind == NODE_BATCH && applies(&walker, fact) && tell_batch(&walker, fact)) {
            break;
        }
    }
    *trail = walker.trail;
    return walker.status;
}
