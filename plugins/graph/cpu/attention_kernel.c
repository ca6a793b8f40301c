/* Each pass takes one node at a time: first the weights of its edges, a head in each lane, and then
 * weighted sums of its neighbours' rows. Backward needs nothing else, because the node's own row
 * can be taken out of the sum of dot products in dz (see attention.h). */
#include "kernels.h"

#include "normaliser.h"
#include "sweep.h"

enum {
    TILE = 4,   /* vectors that are summed at once */
    BLOCK = 64, /* edges; see differentiate_node() */
};

/* A vector's worth of a row. The last of a head overlaps the one before it. */
typedef struct Slice {
    int64_t column;
    int64_t head;
} Slice;

typedef struct Job {
    Attention attention;
    Pattern pattern;
    int32_t by;
    int64_t columns;      /* heads * width */
    int64_t padded_heads; /* to whole vectors */
    const Slice *slices;  /* the last is repeated to fill a tile */
    int64_t num_slices;
    const Real *gathered; /* the neighbours' rows: value, or when by sources, out_gradient */
    Real *alignments;     /* out_gradient . out, for each destination and head */
    /* What the pass writes for each node, either of which backward may leave out. A piece of a hub
     * writes the two one after the other. */
    Real *rows;
    Real *notes; /* normalisers, or a score's gradient */
    int64_t num_notes;
} Job;

/* The edges of one node, or some of them. */
typedef struct Edges {
    int64_t node;
    int64_t count;
    const int64_t *neighbours;
    const int64_t *ids;
} Edges;

typedef struct Workspace {
    SpanList neighbours;
    SpanList ids;
    Real values[]; /* padded heads for each edge of a span and of a block, once more, and a row */
} Workspace;

/* ---- Heads in lanes ------------------------------------------------------------------------ */

/* Lanes past the last head hold whatever follows it, or zero. They are never stored. */
SPECIALISED Vector load_heads(const Real *array, int64_t first, int64_t length) {
    if (__builtin_expect(first + LANES <= length, 1)) {
        return load(array + first);
    }
    Real tail[LANES] = {0};
    memcpy(tail, array + first, (size_t)(length - first) * sizeof(Real));
    return load(tail);
}

SPECIALISED Vector load_node(const Job *job, const void *array, int32_t end, int64_t node,
                             int64_t head) {
    const int64_t heads = job->attention.heads;
    const int64_t nodes = end == job->by ? job->pattern.rows : job->pattern.columns;
    return load_heads(array, node * heads + head, nodes * heads);
}

SPECIALISED void store_heads(const Job *job, Real *row, int64_t head, Vector vector) {
    for (int64_t lane = 0; lane < min64(LANES, job->attention.heads - head); lane++) {
        row[head + lane] = vector[lane];
    }
}

SPECIALISED Vector leaky_relu(const Job *job, Vector z) {
    return choose(z > 0, z, z * (Real)job->attention.slope);
}

SPECIALISED Vector leaky_slope(const Job *job, Vector z) {
    return choose(z > 0, splat(1), splat((Real)job->attention.slope));
}

static Vector draw_dropout(const Attention *attention, int64_t edge, int64_t first_head) {
    Vector factors = {0};
    OpdockRandomBits bits = {{0}};
    for (int64_t lane = 0; lane < min64(LANES, attention->heads - first_head); lane++) {
        const int64_t word = (first_head + lane) % HEADS_PER_DRAW;
        if (lane == 0 || word == 0) {
            bits = dropout_bits(attention, edge, first_head + lane);
        }
        factors[lane] = (Real)dropout_factor(attention, bits.word[word]);
    }
    return factors;
}

SPECIALISED Vector after_dropout(const Job *job, Vector weight, int64_t edge, int64_t head) {
    return job->attention.drop_below ? weight * draw_dropout(&job->attention, edge, head) : weight;
}

/* ---- Rows ---------------------------------------------------------------------------------- */

SPECIALISED void prefetch_neighbour(const Job *job, const Edges *edges, int64_t i) {
    const int64_t neighbour = edges->neighbours[i + LOOK_AHEAD];
    const Real *scores = job->attention.scores[opposite(job->by)];
    const int64_t first_head = neighbour * job->attention.heads;
    __builtin_prefetch(scores + first_head);
    if (job->by == TARGET_SRC) {
        __builtin_prefetch((const Real *)job->attention.normalisers + 2 * first_head);
        __builtin_prefetch(job->alignments + first_head);
    }
    prefetch_row(job->gathered + neighbour * job->columns,
                 min64(job->columns * (int64_t)sizeof(Real), 512));
}

static void sum_neighbours(const Job *job, const Edges *edges, const Real *weights, Real *out) {
    const int64_t columns = job->columns;
    const int64_t stride = job->padded_heads;
    for (int64_t j = 0; job->num_slices == 0 && j < columns; j++) {
        const Real *weight = weights + j / job->attention.width;
        Real total = 0;
        for (int64_t i = 0; i < edges->count; i++) {
            total += weight[i * stride] * job->gathered[edges->neighbours[i] * columns + j];
        }
        out[j] = total;
    }
    for (const Slice *tile = job->slices; tile < job->slices + job->num_slices; tile += TILE) {
        Vector totals[TILE] = {0};
        for (int64_t i = 0; i < edges->count; i++) {
            const Real *row = job->gathered + edges->neighbours[i] * columns;
            UNROLLED for (int v = 0; v < TILE; v++) {
                totals[v] += weights[i * stride + tile[v].head] * load(row + tile[v].column);
            }
        }
        UNROLLED for (int v = 0; v < TILE; v++) {
            store(out + tile[v].column, totals[v]);
        }
    }
}

static Real dot_head(const Job *job, const Real *a, const Real *b, int64_t head) {
    const int64_t width = job->attention.width;
    double sum = 0;
    for (int64_t j = head * width; j < (head + 1) * width; j++) {
        sum += (double)a[j] * b[j];
    }
    return (Real)sum;
}

/* ---- Forward ------------------------------------------------------------------------------- */

static void attend_node(const Job *restrict job, const Edges *restrict edges, Real *weights,
                        Real *out, Real *normalisers) {
    const Attention *attention = &job->attention;
    const int64_t stride = job->padded_heads;
    for (int64_t head = 0; head < attention->heads; head += LANES) {
        const Vector own =
            load_node(job, attention->scores[TARGET_DST], TARGET_DST, edges->node, head);
        Vector peak = splat(LOWEST);
        for (int64_t i = 0; i < edges->count; i++) {
            const Vector other = load_node(job, attention->scores[TARGET_SRC], TARGET_SRC,
                                           edges->neighbours[i], head);
            const Vector logit = leaky_relu(job, other + own);
            store(weights + i * stride + head, logit);
            peak = larger(logit, peak);
        }
        Vector total = {0};
        for (int64_t i = 0; i < edges->count; i++) {
            prefetch_neighbour(job, edges, i);
            const Vector term = exponential(load(weights + i * stride + head) - peak);
            store(weights + i * stride + head, after_dropout(job, term, edges->ids[i], head));
            total += term;
        }
        const Vector scale = choose(total == 0, total, 1 / total);
        for (int64_t i = 0; i < edges->count; i++) {
            store(weights + i * stride + head, load(weights + i * stride + head) * scale);
        }
        store_heads(job, normalisers, head, peak);
        store_heads(job, normalisers + attention->heads, head, scale);
    }
    sum_neighbours(job, edges, weights, out);
}

/* ---- Backward ------------------------------------------------------------------------------ */

static void find_alignments(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    for (int64_t i = begin; i < end; i++) {
        job->alignments[i] = dot_head(job, job->attention.out_gradient, job->attention.out, i);
    }
}

/* Stores a k in `kept` and a k l in `sloped`, and returns the sum of a l (g . out). */
static Vector weigh_again(const Job *restrict job, const Edges *restrict edges, int64_t head,
                          Real *kept, Real *sloped) {
    const Attention *attention = &job->attention;
    const int64_t heads = attention->heads;
    const int64_t saved_length = 2 * heads * attention->graph->shape[TARGET_DST];
    const int32_t far = opposite(job->by);
    const Vector own = load_node(job, attention->scores[job->by], job->by, edges->node, head);
    Vector offset = {0};
    for (int64_t i = 0; i < edges->count; i++) {
        prefetch_neighbour(job, edges, i);
        const int64_t destination = far == TARGET_DST ? edges->neighbours[i] : edges->node;
        const int64_t saved = 2 * heads * destination + head;
        const Vector z =
            own + load_node(job, attention->scores[far], far, edges->neighbours[i], head);
        const Vector peak = load_heads(attention->normalisers, saved, saved_length);
        const Vector scale = load_heads(attention->normalisers, saved + heads, saved_length);
        const Vector weight = exponential(leaky_relu(job, z) - peak) * scale;
        const Vector slope = leaky_slope(job, z);
        const Vector survivor = after_dropout(job, weight, edges->ids[i], head);
        store(kept + i * job->padded_heads + head, survivor);
        store(sloped + i * job->padded_heads + head, survivor * slope);
        offset += weight * slope * load_node(job, job->alignments, TARGET_DST, destination, head);
    }
    return offset;
}

/* A score's gradient is the difference of two sums that nearly cancel, so it is taken for a few
 * edges at a time, before those sums have grown. */
static void differentiate_node(const Job *job, const Edges *edges, Real *kept, Real *value_gradient,
                               Real *score_gradient) {
    const Attention *attention = &job->attention;
    const Real *own = job->by == TARGET_SRC ? attention->value : attention->out_gradient;
    Real *sloped = kept + edges->count * job->padded_heads;
    Real *offsets = sloped + BLOCK * job->padded_heads;
    Real *sum = offsets + job->padded_heads;
    if (score_gradient) {
        memset(score_gradient, 0, (size_t)attention->heads * sizeof(Real));
    }
    for (int64_t first = 0; first < edges->count; first += BLOCK) {
        const Edges block = {edges->node, min64(BLOCK, edges->count - first),
                             edges->neighbours + first, edges->ids + first};
        for (int64_t head = 0; head < attention->heads; head += LANES) {
            store(offsets + head,
                  weigh_again(job, &block, head, kept + first * job->padded_heads, sloped));
        }
        if (score_gradient) {
            sum_neighbours(job, &block, sloped, sum);
            for (int64_t head = 0; head < attention->heads; head++) {
                score_gradient[head] +=
                    dot_head(job, own + edges->node * job->columns, sum, head) - offsets[head];
            }
        }
    }
    if (value_gradient) {
        sum_neighbours(job, edges, kept, value_gradient);
    }
}

/* ---- Passes -------------------------------------------------------------------------------- */

static void visit_span(const void *arg, const Span *span, void *partial, void *memory) {
    const Job job = *(const Job *)arg;
    Workspace *workspace = memory;
    Real *rows = partial ? partial : job.rows;
    Real *notes = partial ? rows + job.columns : job.notes;
    list_span(&job.pattern, span, job.pattern.indices, 1, workspace->neighbours);
    list_span(&job.pattern, span, job.pattern.slots, 1, workspace->ids);
    for (int64_t node = span->first_row, begin = 0, end; node < span->end_row;
         node++, begin = end) {
        end = span_row_end(&job.pattern, span, node) - span->begin;
        const Edges edges = {node, end - begin, workspace->neighbours + begin,
                             workspace->ids + begin};
        const int64_t place = partial ? 0 : node;
        if (job.attention.out_gradient) {
            differentiate_node(&job, &edges, workspace->values,
                               job.rows ? rows + place * job.columns : NULL,
                               job.notes ? notes + place * job.num_notes : NULL);
        } else {
            attend_node(&job, &edges, workspace->values, rows + place * job.columns,
                        notes + place * job.num_notes);
        }
    }
}

/* The sum of one value of each piece, times its factor if there are any. */
static Real sum_pieces(const Job *job, const Real *values, const Real *factors, int64_t count) {
    const int64_t stride = job->columns + job->num_notes;
    double sum = 0;
    for (int64_t i = 0; i < count * stride; i += stride) {
        sum += (double)values[i] * (factors ? factors[i] : 1);
    }
    return (Real)sum;
}

static void join_pieces(const void *arg, int64_t node, void *partials, int64_t count) {
    const Job *job = arg;
    const int64_t heads = job->attention.heads;
    const bool forward = !job->attention.out_gradient;
    Real *notes = (Real *)partials + job->columns;
    for (int64_t head = 0; job->notes && head < heads; head++) {
        Real *note = job->notes + node * job->num_notes + head;
        if (forward) {
            const Normaliser whole = join_normalisers(notes + head, notes + heads + head, count,
                                                      job->columns + job->num_notes);
            note[0] = whole.peak;
            note[heads] = whole.scale;
        } else {
            note[0] = sum_pieces(job, notes + head, NULL, count);
        }
    }
    for (int64_t j = 0; job->rows && j < job->columns; j++) {
        const Real *factors = forward ? notes + heads + j / job->attention.width : NULL;
        job->rows[node * job->columns + j] = sum_pieces(job, (Real *)partials + j, factors, count);
    }
}

static OpdockStatus run_pass(OpResource *res, Job *job, int32_t by, void *rows, void *notes) {
    if (!rows && !notes) {
        return OPDOCK_OK;
    }
    job->by = by;
    job->rows = rows;
    job->notes = notes;
    job->gathered = by == TARGET_DST ? job->attention.value : job->attention.out_gradient;
    OPDOCK_TRY(pattern_by_rows(res, job->attention.graph, by == TARGET_DST, &job->pattern));
    const int64_t size = sizeof(Real);
    const int64_t values =
        (min64(SPAN_ENTRIES, job->pattern.nnz) + BLOCK + 1) * job->padded_heads + job->columns;
    return sweep_rows(res, &job->pattern,
                      &(Sweep){.job = job,
                               .entry_bytes = (job->columns + 4 * job->padded_heads) * size,
                               .partial_bytes = (job->columns + job->num_notes) * size,
                               .workspace_bytes = (int64_t)sizeof(Workspace) + values * size,
                               .reduce = visit_span,
                               .join = join_pieces});
}

/* Heads that are narrower than a vector get no slices. */
static OpdockStatus cut_slices(OpResource *res, Job *job) {
    const int64_t width = job->attention.width;
    const int64_t per_head = width < LANES ? 0 : ceil_div(width, LANES);
    const int64_t count = job->attention.heads * per_head;
    job->num_slices = ceil_div(count, TILE) * TILE;
    Slice *slices = res->alloc_cpu(res, job->num_slices, sizeof *slices);
    for (int64_t i = 0; slices && per_head > 0 && i < job->num_slices; i++) {
        const int64_t head = min64(i, count - 1) / per_head;
        slices[i] = (Slice){head * width + min64(i % per_head * LANES, width - LANES), head};
    }
    job->slices = slices;
    return slices ? OPDOCK_OK : OPDOCK_NO_MEMORY;
}

OpdockStatus VARIANT(attend)(OpResource *res, const Attention *attention) {
    const int64_t heads = attention->heads;
    Job job = {.attention = *attention,
               .columns = heads * attention->width,
               .padded_heads = ceil_div(heads, LANES) * LANES,
               .num_notes = attention->out_gradient ? heads : 2 * heads};
    OPDOCK_TRY(cut_slices(res, &job));
    if (!attention->out_gradient) {
        return run_pass(res, &job, TARGET_DST, attention->out, attention->normalisers);
    }
    const int64_t count = attention->graph->shape[TARGET_DST] * heads;
    job.alignments = res->alloc_cpu(res, count, sizeof(Real));
    if (!job.alignments) {
        return OPDOCK_NO_MEMORY;
    }
    OPDOCK_TRY(
        res->parallel_for(res, count, grain_for(attention->width * 8), find_alignments, &job));
    OPDOCK_TRY(run_pass(res, &job, TARGET_DST, NULL, attention->score_gradients[TARGET_DST]));
    return run_pass(res, &job, TARGET_SRC, attention->value_gradient,
                    attention->score_gradients[TARGET_SRC]);
}
