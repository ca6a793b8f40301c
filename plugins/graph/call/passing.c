#include "passing.h"

static OpdockStatus check_mappings(OpResource *res, const Device *device,
                                   const Messages *messages) {
    for (int i = 0; i < SIDES; i++) {
        const Side *side = &messages->sides[i];
        BadId bad = {.position = -1};
        if (side->mapping.data) {
            OPDOCK_TRY(device->find_bad_id(res, side->mapping,
                                           count_of(messages->graph, side->target),
                                           i == OUT ? -1 : 0, side->rows, &bad));
        }
        if (bad.position >= 0) {
            return opdock_fail(res, OPDOCK_INVALID,
                               "%s[%" PRId64 "] is %" PRId64 ", but %s has %" PRId64 " rows%s",
                               side->mapping_name, bad.position, bad.id, side->name, side->rows,
                               i == OUT ? " (out_rows); -1 skips an id" : "");
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus walk_of(OpResource *res, const Device *device, const Messages *messages,
                            int32_t which, Walk *walk) {
    const Side *side = &messages->sides[which];
    if (side->mapping.dtype) {
        *walk = (Walk){.by = TARGET_EDGE};
        return device->by_mapping(res, messages->graph, side, walk);
    }
    const bool edge_by_edge = side->target == TARGET_EDGE;
    *walk = (Walk){.by = edge_by_edge ? stored_by(messages->graph) : side->target,
                   .edge_by_edge = edge_by_edge};
    return device->by_node(res, messages->graph, walk->by, &walk->pattern);
}

static OpdockStatus refuse_shared_rows(OpResource *res, const Device *device, const Walk *walk) {
    int64_t row;
    OPDOCK_TRY(device->find_shared_group(res, walk, &row));
    return row < 0 ? OPDOCK_OK
                   : opdock_fail(res, OPDOCK_INVALID,
                                 "out_mapping sends several edges to row %" PRId64
                                 ", but with reducer=none each needs a row of its own",
                                 row);
}

OpdockStatus pass_forward(OpResource *res, const Device *device, const Messages *messages) {
    const Side *out = &messages->sides[OUT];
    Fold fold = {.messages = *messages, .kind = FOLD_OUTPUT, .side = OUT, .result = out->data};
    OPDOCK_TRY(check_mappings(res, device, messages));
    OPDOCK_TRY(walk_of(res, device, messages, OUT, &fold.walk));
    if (messages->reducer == REDUCE_NONE && out->mapping.data) {
        OPDOCK_TRY(refuse_shared_rows(res, device, &fold.walk));
    }
    if (out->rows == 0 || out->width == 0) {
        return OPDOCK_OK;
    }
    bool done = false;
    OPDOCK_TRY(device->shortcut(res, &fold, NULL, &done));
    return done ? OPDOCK_OK : device->fold(res, &fold);
}

static OpdockStatus take_tallies(OpResource *res, const Device *device, Fold *gradient) {
    const Side *out = &gradient->messages.sides[OUT];
    const Fold fold = {.messages = gradient->messages,
                       .kind = FOLD_TALLIES,
                       .side = OUT,
                       .walk = gradient->by_output,
                       .result = device->allocate(res, out->rows * out->width, sizeof(Tally))};
    gradient->tallies = fold.result;
    return fold.result ? device->fold(res, &fold) : OPDOCK_NO_MEMORY;
}

static OpdockStatus find_gradient(OpResource *res, const Device *device, const Messages *messages,
                                  Fold *fold) {
    const Side *side = &messages->sides[fold->side];
    if (messages->columns == 0) {
        return device->zero(res, fold->result,
                            side->rows * side->width * OPDOCK_DTYPE_BYTES(messages->dtype));
    }
    bool done = false;
    OPDOCK_TRY(walk_of(res, device, messages, fold->side, &fold->walk));
    OPDOCK_TRY(device->shortcut(res, fold, messages->sides[OUT].data, &done));
    if (done) {
        return OPDOCK_OK;
    }
    if (needs_tallies(messages->reducer) && !fold->tallies) {
        OPDOCK_TRY(take_tallies(res, device, fold));
    }
    return device->fold(res, fold);
}

OpdockStatus pass_backward(OpResource *res, const Device *device, const Messages *messages,
                           void *out_gradient, void *const gradients[2]) {
    Fold fold = {.messages = *messages, .kind = FOLD_GRADIENT};
    fold.messages.sides[OUT].data = out_gradient;
    OPDOCK_TRY(check_mappings(res, device, messages));
    if (messages->reducer == REDUCE_MEAN || needs_tallies(messages->reducer)) {
        OPDOCK_TRY(walk_of(res, device, messages, OUT, &fold.by_output));
    }
    for (fold.side = LHS; fold.side <= RHS; fold.side++) {
        fold.result = gradients[fold.side];
        OPDOCK_TRY(fold.result ? find_gradient(res, device, messages, &fold) : OPDOCK_OK);
    }
    return OPDOCK_OK;
}

/* ---- Recognising the calls that have tuned kernels ----------------------------------------- */

/* Whether a row has one value for each run of adjacent columns. */
static bool has_leading_axes(const Messages *messages, const Side *side) {
    bool broadcast = false;
    for (int32_t axis = 0; axis < messages->rank; axis++) {
        const bool kept = side->axes >> axis & 1;
        if (messages->shape[axis] != 1 && kept && broadcast) {
            return false;
        }
        broadcast |= messages->shape[axis] != 1 && !kept;
    }
    return true;
}

bool is_product(const Fold *fold, Product *product) {
    const Messages *messages = &fold->messages;
    const bool sums = messages->reducer == REDUCE_SUM || messages->reducer == REDUCE_MEAN;
    const bool scales = messages->op == OP_MUL || messages->op == OP_COPY;
    const bool dots = messages->op == OP_DOT && messages->reducer == REDUCE_NONE;
    if (!((scales && sums) || dots) || messages->columns == 0 || messages->graph->count == 0) {
        return false;
    }
    *product = (Product){.result = messages->sides[fold->side].target, .heads = 1};
    uint32_t targets = 0;
    for (int i = 0; i < SIDES; i++) {
        const Side *side = &messages->sides[i];
        const bool on_edges = side->target == TARGET_EDGE;
        if (i == RHS && messages->op == OP_COPY) {
            continue;
        }
        if (side->mapping.data || targets >> side->target & 1 ||
            !(on_edges ? has_leading_axes(messages, side) : side->width == messages->columns)) {
            return false;
        }
        targets |= 1U << side->target;
        product->factors[side->target] = side->data;
        product->heads = on_edges ? side->width : product->heads;
    }
    /* The row kernels take one head at a time, which does not pay for very narrow ones. */
    return targets >> TARGET_SRC & 1 &&
           (product->heads == 1 || messages->columns >= 4 * product->heads);
}

bool copies_extremes(const Messages *messages) {
    const Side *data = &messages->sides[LHS];
    return messages->op == OP_COPY && is_extreme(messages->reducer) && data->target == TARGET_SRC &&
           !data->mapping.data && !messages->sides[OUT].mapping.data &&
           data->width * OPDOCK_DTYPE_BYTES(messages->dtype) >= 16 && messages->graph->count > 0 &&
           messages->graph->count < INT32_MAX;
}
