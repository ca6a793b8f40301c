/* These are the steps of message passing, which are the same on every device. This file is a
 * template: the CPU's source and CUDA's each include it, and define the functions that it declares.
 */
#ifndef OPDOCK_GRAPH_CALL_PASSING_H
#define OPDOCK_GRAPH_CALL_PASSING_H

#include "common/ids.h"
#include "reduce.h"

/* These two give scratch on the device, and set its memory to zero. */
static void *allocate(OpResource *res, int64_t count, int64_t item_size);
static OpdockStatus clear(OpResource *res, void *to, int64_t bytes);

/* Gives the graph with its sources, or its destinations, as rows. */
static OpdockStatus by_node(OpResource *res, const MXTensor *graph, int32_t target,
                            Pattern *pattern);

/* Groups the edges by the row that a side's mapping gives them, in the order of their ids. */
static OpdockStatus by_mapping(OpResource *res, const MXTensor *graph, const Side *side,
                               Walk *walk);

/* Finds the first group of more than one edge, or -1. */
static OpdockStatus find_shared_group(OpResource *res, const Walk *walk, int64_t *group);

/* Does a FOLD_OUTPUT or FOLD_GRADIENT with a tuned kernel and sets *done, if there is one. */
static OpdockStatus shortcut(OpResource *res, const Fold *fold, const void *output, bool *done);

/* Does any fold, whatever its op, reducer, targets and mappings. A gradient needs a column. */
static OpdockStatus fold_generally(OpResource *res, const Fold *fold);

static OpdockStatus check_mappings(OpResource *res, FindStrayId *find_stray,
                                   const Messages *messages) {
    for (int i = 0; i < SIDES; i++) {
        const Side *side = &messages->sides[i];
        StrayId bad = {-1, 0};
        if (side->mapping.data) {
            OPDOCK_TRY(find_stray(res, side->mapping.data, side->mapping.dtype,
                                  count_of(messages->graph, side->target), i == OUT ? -1 : 0,
                                  side->rows, &bad));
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

static OpdockStatus walk_of(OpResource *res, const Messages *messages, int32_t which, Walk *walk) {
    const Side *side = &messages->sides[which];
    if (side->mapping.dtype) {
        walk->by = TARGET_EDGE;
        walk->edge_by_edge = false;
        return by_mapping(res, messages->graph, side, walk);
    }
    walk->edge_by_edge = side->target == TARGET_EDGE;
    walk->by = walk->edge_by_edge ? stored_by(messages->graph) : side->target;
    return by_node(res, messages->graph, walk->by, &walk->pattern);
}

static OpdockStatus refuse_shared_rows(OpResource *res, const Walk *walk) {
    int64_t row;
    OPDOCK_TRY(find_shared_group(res, walk, &row));
    return row < 0 ? OPDOCK_OK
                   : opdock_fail(res, OPDOCK_INVALID,
                                 "out_mapping sends several edges to row %" PRId64
                                 ", but with reducer=none each needs a row of its own",
                                 row);
}

static OpdockStatus find_output(OpResource *res, Fold *fold) {
    const Side *out = &fold->messages.sides[OUT];
    OPDOCK_TRY(walk_of(res, &fold->messages, OUT, &fold->walk));
    if (fold->messages.reducer == REDUCE_NONE && out->mapping.data) {
        OPDOCK_TRY(refuse_shared_rows(res, &fold->walk));
    }
    if (out->rows == 0 || out->width == 0) {
        return OPDOCK_OK;
    }
    bool done = false;
    OPDOCK_TRY(shortcut(res, fold, NULL, &done));
    return done ? OPDOCK_OK : fold_generally(res, fold);
}

static OpdockStatus take_tallies(OpResource *res, Fold *gradient) {
    const Side *out = &gradient->messages.sides[OUT];
    Fold fold = *gradient;
    fold.kind = FOLD_TALLIES;
    fold.side = OUT;
    fold.walk = gradient->by_output;
    fold.result = allocate(res, out->rows * out->width, sizeof(Tally));
    gradient->tallies = (const Tally *)fold.result;
    return fold.result ? fold_generally(res, &fold) : OPDOCK_NO_MEMORY;
}

static OpdockStatus find_gradient(OpResource *res, const void *output, Fold *fold) {
    const Messages *messages = &fold->messages;
    const Side *side = &messages->sides[fold->side];
    if (messages->columns == 0) {
        return clear(res, fold->result,
                     side->rows * side->width * OPDOCK_DTYPE_BYTES(messages->dtype));
    }
    bool done = false;
    OPDOCK_TRY(walk_of(res, messages, fold->side, &fold->walk));
    OPDOCK_TRY(shortcut(res, fold, output, &done));
    if (done) {
        return OPDOCK_OK;
    }
    if (needs_tallies(messages->reducer) && !fold->tallies) {
        OPDOCK_TRY(take_tallies(res, fold));
    }
    return fold_generally(res, fold);
}

/* Runs forward or backward, whichever the call is. */
static OpdockStatus pass_messages(const OpdockCall *call, OpResource *res,
                                  FindStrayId *find_stray) {
    Fold fold = fold_of(call);
    OPDOCK_TRY(check_mappings(res, find_stray, &fold.messages));
    if (fold.kind == FOLD_OUTPUT) {
        return find_output(res, &fold);
    }
    if (fold.messages.reducer == REDUCE_MEAN || needs_tallies(fold.messages.reducer)) {
        OPDOCK_TRY(walk_of(res, &fold.messages, OUT, &fold.by_output));
    }
    for (fold.side = LHS; fold.side <= RHS; fold.side++) {
        fold.result = gradient_of(call, 1 + fold.side); /* The in_mapping of a copy has none. */
        OPDOCK_TRY(fold.result ? find_gradient(res, call->outputs[0]->data, &fold) : OPDOCK_OK);
    }
    return OPDOCK_OK;
}

#endif
