#include "match.h"

#include "evaluate.h"
#include "explain.h"

/* This says how an input's axes are shared among the items of its shape. */
typedef struct Layout {
    const Node *shape; /* NULL for an input that was left out */
    uint8_t counts[MAX_RULE_ITEMS];
} Layout;

/* ---- Ranks --------------------------------------------------------------------------------- */

/* Returns how many axes an item takes, or NO_INDEX if that depends on the rank. An optional name
 * that one input has, or lacks, every other input has or lacks too. */
static int fixed_count(const Walker *walker, const Node *item) {
    if (item->kind == NODE_GROUP) {
        return NO_INDEX;
    }
    if (!(item->marks & MARK_OPTIONAL)) {
        return 1;
    }
    const NameState state = walker->names[item->index].state;
    return item->marks & MARK_BROADCAST || state == NAME_UNSEEN ? NO_INDEX : state != NAME_LEFT_OUT;
}

typedef struct Span {
    int least, most;
} Span;

/* Shares `axes` among the items from `first` up to `stop`, and returns how many they could take.
 * Optional names are served from the left, and a group gets the rest. */
static Span share(const Walker *walker, const Node *first, const Node *stop, int axes,
                  uint8_t *counts) {
    Span span = {0, 0};
    for (const Node *item = first; item != stop; item = item->next) {
        const int count = fixed_count(walker, item);
        span.least += count == 1;
        span.most += item->kind == NODE_GROUP ? OPDOCK_MAX_RANK : count != 0;
    }
    int spare = axes > span.least ? axes - span.least : 0;
    uint8_t *group = NULL;
    for (const Node *item = first; item != stop; item = item->next, counts++) {
        const int count = fixed_count(walker, item);
        if (item->kind == NODE_GROUP) {
            group = counts;
        } else {
            *counts = count == NO_INDEX ? spare > 0 : count;
            spare -= count == NO_INDEX && spare > 0;
        }
    }
    if (group) {
        *group = (uint8_t)spare;
    }
    return span;
}

static bool spans(Span span, int axes) {
    return span.least <= axes && axes <= span.most;
}

/* Item `position` of the shape, `placed`, is at the axis that an attribute names. */
static void lay_out_around(Walker *walker, uint32_t input, Layout *layout, const Node *placed,
                           int position) {
    const MXTensor *tensor = walker->call->inputs[input];
    const int64_t given = choosing_attr(walker, (int32_t)placed->number);
    const int64_t axis = given < 0 ? given + tensor->ndim : given;
    const int before = axis >= 0 && axis < tensor->ndim ? (int)axis : NO_INDEX;
    const int after = tensor->ndim - 1 - before;
    layout->counts[position] = 1;
    if (!spans(share(walker, layout->shape->left, placed, before, layout->counts), before) ||
        !spans(share(walker, placed->next, NULL, after, layout->counts + position + 1), after)) {
        const OpdockOpDef *op = walker->call->op;
        walker_fail(walker, OPDOCK_INVALID, "%s is %" PRId64 ", but %s is %s; expected %.*s",
                    op->attrs[placed->number].name, given, op->inputs[input].name,
                    shape_text(tensor).text, TEXT_OF(layout->shape));
    }
}

static void lay_out(Walker *walker, uint32_t input, Layout *layout) {
    int position = 0;
    for (const Node *item = layout->shape->left; item; item = item->next, position++) {
        if (item->marks & MARK_PLACED) {
            lay_out_around(walker, input, layout, item, position);
            return;
        }
    }
    const int rank = walker->call->inputs[input]->ndim;
    const Span span = share(walker, layout->shape->left, NULL, rank, layout->counts);
    if (!spans(span, rank)) {
        refuse_rank(walker, input, layout->shape, span.least, span.most);
    }
}

/* The rank alone cannot tell which of several optional names an input lacks. */
static bool is_ambiguous(const Node *shape) {
    int optional = 0;
    for (const Node *item = shape->left; item; item = item->next) {
        optional += (item->marks & MARK_OPTIONAL) != 0;
    }
    return optional > 1;
}

/* ---- Sizes --------------------------------------------------------------------------------- */

/* Each of these takes an item that has `count` axes, the first of which is at `place`. */
typedef void Visit(Walker *walker, const Node *item, Place place, int count);

static Place place_from_end(Place first, int count, int from_end) {
    return (Place){first.input, (uint8_t)(first.axis + count - 1 - from_end)};
}

static Size labelled_size(Walker *walker, const Node *item, int from_end, Place place) {
    walker->labels[OPDOCK_INPUT][place.input][place.axis] = label_of(item->index, from_end);
    return input_size(walker, place);
}

/* Gives the name a number, but keeps the token that earlier steps have used. */
static void learn(Meaning *meaning, int from_end, Size size, Place place) {
    meaning->sizes[from_end].number = size.number;
    meaning->sizes[from_end].is_known = size.is_known;
    meaning->places[from_end] = place;
}

static bool is_named(const Node *item) {
    return item->kind == NODE_NAME || item->kind == NODE_GROUP;
}

static void tell_name(const Walker *walker, const Node *item, Size size) {
    const Rule *rule = walker->call->rule;
    const RuleName *name = &rule->names[item->index];
    if (!name->is_group) {
        (void)walker_step(walker, OPDOCK_STEP_NAME, size.token, name->text - rule->text,
                          name->length);
    }
}

static void visit_name(Walker *walker, const Node *item, Place first, int count) {
    if (!is_named(item) || item->marks & MARK_BROADCAST) {
        return;
    }
    Meaning *meaning = &walker->names[item->index];
    const bool is_new = meaning->state != NAME_FIXED;
    if (is_new) {
        meaning->state = count || item->kind == NODE_GROUP ? NAME_FIXED : NAME_LEFT_OUT;
        meaning->count = (uint8_t)count;
        meaning->giver = first.input;
    } else if (count != meaning->count) {
        refuse_group(walker, item, first.input, count);
        return;
    }
    for (int from_end = count; from_end-- > 0;) {
        const Place place = place_from_end(first, count, from_end);
        const Size size = labelled_size(walker, item, from_end, place);
        Size *named = &meaning->sizes[from_end];
        if (is_new) {
            *named = size;
            tell_name(walker, item, size);
        } else if (sizes_differ(*named, size)) {
            refuse_mismatch(walker, item, from_end, place, size.number);
        } else {
            (void)walker_step(walker, OPDOCK_STEP_EQUAL, named->token, size.token, 0);
        }
        if (is_new || !named->is_known) {
            learn(meaning, from_end, size, place);
        }
    }
}

static bool is_one(Size size) {
    return size.is_known && size.number == 1;
}

/* A name that another input has fixed cannot stretch. */
static void broadcast(Walker *walker, const Node *item, int from_end, Place place, Size size) {
    Meaning *meaning = &walker->names[item->index];
    Size *named = &meaning->sizes[from_end];
    const bool is_fixed = meaning->state == NAME_FIXED;
    const bool stretches = !is_fixed && is_one(*named);
    if (sizes_differ(*named, size) && !is_one(size) && !stretches) {
        refuse_mismatch(walker, item, from_end, place, size.number);
    }
    const int64_t token = walker_step(walker, OPDOCK_STEP_BROADCAST, named->token, size.token, 0);
    if (is_fixed) {
        (void)walker_step(walker, OPDOCK_STEP_EQUAL, token, named->token, 0);
    } else {
        named->token = token;
    }
    if (stretches || (!named->is_known && !is_one(size))) {
        learn(meaning, from_end, size, place);
    }
    meaning->mixed |= (uint8_t)(1U << from_end);
}

static void visit_broadcast(Walker *walker, const Node *item, Place first, int count) {
    if (!(item->marks & MARK_BROADCAST) || (!count && item->kind == NODE_NAME)) {
        return;
    }
    Meaning *meaning = &walker->names[item->index];
    if (meaning->state == NAME_FIXED && count > meaning->count) {
        refuse_group(walker, item, first.input, count);
        return;
    }
    meaning->state = meaning->state == NAME_FIXED ? NAME_FIXED : NAME_BROADCAST;
    for (int from_end = 0; from_end < count; from_end++) {
        const Place place = place_from_end(first, count, from_end);
        const Size size = labelled_size(walker, item, from_end, place);
        if (from_end < meaning->count) {
            broadcast(walker, item, from_end, place, size);
        } else {
            meaning->sizes[from_end] = size;
            meaning->places[from_end] = place;
            meaning->count++;
        }
    }
}

static void visit_expression(Walker *walker, const Node *item, Place place, int count) {
    (void)count;
    if (is_named(item) || item->kind == NODE_ANY) {
        return;
    }
    const Size wanted = evaluate(walker, item);
    const Size size = input_size(walker, place);
    if (sizes_differ(wanted, size) || (wanted.is_known && wanted.number < 0)) {
        refuse_extent(walker, item, wanted.number, place, size.number);
    }
    (void)walker_step(walker, OPDOCK_STEP_EQUAL, wanted.token, size.token, 0);
}

static void visit_items(Walker *walker, uint32_t input, const Layout *layout, Visit *visit) {
    if (!layout->shape || walker->status != OPDOCK_OK) {
        return;
    }
    Place place = {(uint8_t)input, 0};
    const uint8_t *count = layout->counts;
    for (const Node *item = layout->shape->left; item; item = item->next) {
        visit(walker, resolve(walker, item), place, *count);
        place.axis += *count++;
    }
    if (layout->shape->right) {
        visit(walker, resolve(walker, layout->shape->right), (Place){place.input, NNZ_AXIS}, 1);
    }
}

/* Plain names come first, so that an input may use a name that a later one gives. */
void match_inputs(Walker *walker) {
    const RuleCall *call = walker->call;
    const uint32_t count = call->op->inputs_count;
    Layout layouts[OPDOCK_MAX_ARGS];
    for (uint32_t i = 0; i < count; i++) {
        const Node *argument = rule_argument(call->rule, OPDOCK_INPUT, i);
        layouts[i] = (Layout){.shape = call->inputs[i] ? resolve(walker, argument) : NULL};
    }
    for (int ambiguous = 0; ambiguous < 2; ambiguous++) {
        for (uint32_t i = 0; i < count; i++) {
            if (layouts[i].shape && is_ambiguous(layouts[i].shape) == ambiguous) {
                lay_out(walker, i, &layouts[i]);
                visit_items(walker, i, &layouts[i], visit_name);
            }
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        visit_items(walker, i, &layouts[i], visit_broadcast);
    }
    for (uint32_t i = 0; i < count; i++) {
        visit_items(walker, i, &layouts[i], visit_expression);
    }
}
