#include "evaluate.h"

#include "explain.h"

/* ---- Attributes ---------------------------------------------------------------------------- */

/* A compiler may have a variable for an int or a list, and must learn that its value mattered. */
static void note_choice(Walker *walker, int32_t attr) {
    const uint32_t type = walker->call->op->attrs[attr].type;
    const uint64_t bit = UINT64_C(1) << attr;
    if (!(walker->trail.chosen_by & bit) &&
        (type == OPDOCK_ATTR_INT || type == OPDOCK_ATTR_INT_LIST)) {
        (void)walker_step(walker, OPDOCK_STEP_CHOSEN_BY, attr, 0, 0);
    }
    walker->trail.chosen_by |= bit;
}

static const RuleAttr *set_attr(Walker *walker, int32_t index) {
    const RuleAttr *attr = &walker->call->attrs[index];
    if (!attr->is_set) {
        walker_fail(walker, OPDOCK_INVALID, "attribute '%s' is required for these inputs",
                    walker->call->op->attrs[index].name);
    }
    return attr;
}

int64_t choosing_attr(Walker *walker, int32_t attr) {
    note_choice(walker, attr);
    return set_attr(walker, attr)->number;
}

static Size list_item(Walker *walker, const Node *node) {
    const OpdockIntList *list = set_attr(walker, node->index)->list;
    const int64_t count = list ? list->count : 0;
    const int64_t place = node->number < 0 ? node->number + count : node->number;
    if (!list || place < 0 || place >= count) {
        walker_fail(walker, OPDOCK_INVALID,
                    "attribute '%s' has %" PRId64 " item%s, which is too few for %.*s",
                    walker->call->op->attrs[node->index].name, count, count == 1 ? "" : "s",
                    TEXT_OF(node));
        return (Size){0};
    }
    note_choice(walker, node->index);
    return number_size(walker, list->items[place]);
}

/* ---- Cases --------------------------------------------------------------------------------- */

bool holds(Walker *walker, const Node *condition) {
    const int32_t index = condition->index;
    const RuleAttr *attrs = walker->call->attrs;
    switch (condition->kind) {
    case NODE_AND:
        return holds(walker, condition->left) && holds(walker, condition->right);
    case NODE_OR:
        return holds(walker, condition->left) || holds(walker, condition->right);
    case NODE_NOT:
        return !holds(walker, condition->left);
    case NODE_HAS_ATTR:
        return attrs[index].is_set;
    case NODE_ATTR_IS:
        note_choice(walker, index);
        return attrs[index].is_set && attrs[index].number == condition->number;
    default: {
        const MXTensor *input = walker_input(walker, index);
        return input && (condition->kind == NODE_HAS_INPUT ||
                         condition->number ==
                             (condition->kind == NODE_RANK_IS ? input->ndim : input->stype));
    }
    }
}

const Node *resolve(Walker *walker, const Node *node) {
    for (;;) {
        const Node *definition =
            node->kind == NODE_NAME ? walker->call->rule->names[node->index].definition : NULL;
        if (node->kind == NODE_IF) {
            node = holds(walker, node->condition) ? node->left : node->right;
        } else if (definition && definition->kind != NODE_UNKNOWN) {
            node = definition;
        } else {
            return node;
        }
    }
}

/* ---- Sizes --------------------------------------------------------------------------------- */

Size number_size(Walker *walker, int64_t number) {
    return (Size){number, walker_step(walker, OPDOCK_STEP_NUMBER, number, 0, 0), true};
}

/* These return whether the result fits. The divisor is not 0. */
static bool divide(int64_t a, int64_t b, int64_t *quotient) {
    if (b == -1) {
        return !__builtin_sub_overflow(0, a, quotient);
    }
    *quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return true;
}

static bool compute(int32_t operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case OPDOCK_STEP_ADD:
        return !__builtin_add_overflow(a, b, result);
    case OPDOCK_STEP_SUB:
        return !__builtin_sub_overflow(a, b, result);
    case OPDOCK_STEP_MUL:
        return !__builtin_mul_overflow(a, b, result);
    case OPDOCK_STEP_DIV:
        return divide(a, b, result);
    case OPDOCK_STEP_MOD:
        *result = b == -1 ? 0 : a % b;
        *result += *result != 0 && (*result < 0) != (b < 0) ? b : 0;
        return true;
    default:
        *result = (operation == OPDOCK_STEP_MIN) == (a < b) ? a : b;
        return true;
    }
}

/* `node` is for the message. Without one, a result that does not fit is unknown. */
static Size operate(Walker *walker, const Node *node, int32_t operation, Size a, Size b) {
    Size result = {.token = walker_step(walker, operation, a.token, b.token, 0)};
    if ((operation == OPDOCK_STEP_DIV || operation == OPDOCK_STEP_MOD) && b.is_known &&
        b.number == 0) {
        refuse_sizes(walker, node, NULL, "the size %.*s divides by zero", TEXT_OF(node));
    } else if (a.is_known && b.is_known) {
        result.is_known = compute(operation, a.number, b.number, &result.number);
        if (!result.is_known && node && !walker->may_overflow) {
            refuse_sizes(walker, node, NULL, "the size %.*s does not fit in 64 bits",
                         TEXT_OF(node));
        }
    }
    return result;
}

Size negate(Walker *walker, const Node *node, Size size) {
    return operate(walker, node, OPDOCK_STEP_SUB, number_size(walker, 0), size);
}

static int64_t nnz_of(const MXTensor *sparse) {
    if (sparse->sparse) {
        return sparse->sparse->nnz;
    }
    int64_t nnz = sparse->count;
    for (int32_t d = 1; sparse->stype == OPDOCK_ROW_SPARSE && d < sparse->ndim; d++) {
        nnz = nnz >= 0 && sparse->shape[d] > 0 ? nnz / sparse->shape[d] : OPDOCK_UNKNOWN;
    }
    return nnz;
}

Size input_size(Walker *walker, Place place) {
    const MXTensor *input = walker->call->inputs[place.input];
    if (place.axis != NNZ_AXIS) {
        const int64_t size = input->shape[place.axis];
        return (Size){size, walker_step(walker, OPDOCK_STEP_INPUT, place.input, place.axis, 0),
                      size >= 0};
    }
    if (input->stype != OPDOCK_DENSE) {
        const int64_t nnz = nnz_of(input);
        walker->trail.counted |= UINT64_C(1) << place.input;
        return (Size){nnz, walker_step(walker, OPDOCK_STEP_INPUT_NNZ, place.input, 0, 0), nnz >= 0};
    }
    Size product = number_size(walker, 1);
    for (uint8_t d = 0; d < input->ndim; d++) {
        const Size size = input_size(walker, (Place){place.input, d});
        product = operate(walker, NULL, OPDOCK_STEP_MUL, product, size);
    }
    return product;
}

const Meaning *meaning_of(Walker *walker, int32_t name) {
    static const Meaning nothing = {.state = NAME_UNSEEN};
    const Rule *rule = walker->call->rule;
    if (walker->names[name].state >= NAME_BROADCAST) {
        return &walker->names[name];
    }
    walker_fail(walker, OPDOCK_BAD_PLUGIN,
                "its shape rule uses '%.*s', which no input gives in this call: \"%s\"",
                TEXT_OF(&rule->names[name]), rule->text);
    return &nothing;
}

/* A definition is worked out once, so that a chain of them takes linear time. */
static Size evaluate_name(Walker *walker, int32_t name) {
    const Node *definition = walker->call->rule->names[name].definition;
    Meaning *meaning = &walker->names[name];
    if (definition && meaning->state == NAME_UNSEEN) {
        const bool may_overflow = walker->may_overflow;
        walker->may_overflow = false; /* an axis may use it next */
        meaning->sizes[0] = evaluate(walker, definition);
        meaning->count = 1;
        meaning->state = NAME_FIXED;
        walker->may_overflow = may_overflow;
    }
    return meaning_of(walker, name)->sizes[0];
}

static Size evaluate_product(Walker *walker, const Node *node) {
    const Meaning *group = meaning_of(walker, node->index);
    Size product = number_size(walker, 1);
    for (int i = group->count; i-- > 0;) {
        product = operate(walker, node, OPDOCK_STEP_MUL, product, group->sizes[i]);
    }
    return product;
}

Size evaluate(Walker *walker, const Node *node) {
    switch (node->kind) {
    case NODE_IF:
        return evaluate(walker, holds(walker, node->condition) ? node->left : node->right);
    case NODE_NUMBER:
        return number_size(walker, node->number);
    case NODE_NAME:
        return evaluate_name(walker, node->index);
    case NODE_ATTR: {
        const RuleAttr *attr = set_attr(walker, node->index);
        return (Size){attr->number,
                      walker_step(walker, OPDOCK_STEP_ATTR, node->index, attr->number, 0),
                      attr->is_set};
    }
    case NODE_ITEM:
        return list_item(walker, node);
    case NODE_PRODUCT:
        return evaluate_product(walker, node);
    default: {
        const Size left = evaluate(walker, node->left);
        return operate(walker, node, node->index, left, evaluate(walker, node->right));
    }
    }
}
