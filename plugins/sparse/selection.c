/* A csr or csc is selected from in two passes: one counts the entries of each line of the result,
 * the other writes them. Along the compressed axis whole lines are copied. Across it, each entry
 * goes to the places that the reverse of the map names. */
#include "selection.h"

#include "sort.h"

typedef struct Job {
    Map map;
    Lines x;
    Lines out;
    int64_t size; /* of a value */
    int64_t *counts;
    Lines targets; /* for an index: line j lists each k whose source is j */
    Pair *pairs;   /* `room` for each worker, to sort a line of the result in */
    int64_t room;
} Job;

/* ---- Whole lines --------------------------------------------------------------------------- */

static void copy_line(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line source = stored_line(&job->x, map_source(&job->map, line->id));
    memcpy((void *)line->indices, source.indices,
           (size_t)(line->count * OPDOCK_DTYPE_BYTES(line->index_dtype)));
    memcpy((char *)job->out.values + line->first * job->size,
           (const char *)job->x.values + source.first * job->size,
           (size_t)(line->count * job->size));
}

static OpdockStatus select_lines(OpResource *res, Job *job, MXTensor *out) {
    const Map map = job->map;
    const Lines x = job->x;
    for (int64_t k = 0, size = out->shape[map.dim]; k < size; k++) {
        job->counts[k] = find_line(&x, map_source(&map, k)).count;
    }
    OPDOCK_TRY(store_counts(res, out, job->counts));
    job->out = stored_lines(out);
    return each_line(res, &job->out, copy_line, job);
}

/* ---- Across lines, by a range or a mask, which keep the order ------------------------------ */

static void count_kept(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    int64_t count = 0;
    for (int64_t i = 0; i < line->count; i++) {
        count += map_source(&job->map, line_index(line, i)) >= 0;
    }
    job->counts[line->id] = count;
}

/* An entry that is dropped is written too, and then overwritten: that takes no branch. */
static void write_kept(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Map reverse = job->map;
    const Line source = stored_line(&job->x, line->id);
    const Line result = *line;
    for (int64_t i = 0, kept = 0; kept < result.count; i++) {
        const int64_t target = map_source(&reverse, line_index(&source, i));
        set_line_index(&result, kept, target);
        copy_value(job->out.values, result.first + kept, job->x.values, source.first + i,
                   job->size);
        kept += target >= 0;
    }
}

static OpdockStatus filter_entries(OpResource *res, Job *job, MXTensor *out) {
    job->map = map_reversed(job->map, out);
    OPDOCK_TRY(each_line(res, &job->x, count_kept, job));
    OPDOCK_TRY(store_counts(res, out, job->counts));
    job->out = stored_lines(out);
    return team_each_line(res, team_for(res, job->x.count, 0), &job->out, write_kept, job);
}

/* ---- Across lines, by an index ------------------------------------------------------------- */

SPECIALISED int64_t num_targets(const void *starts, const void *indices, OpdockDType dtype,
                                int64_t i) {
    const int64_t index = opdock_index(indices, dtype, i);
    return opdock_index(starts, dtype, index + 1) - opdock_index(starts, dtype, index);
}

static void count_targets(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    int64_t count = 0;
    for (int64_t i = 0; i < line->count; i++) {
        count += num_targets(job->targets.indptr, line->indices, line->index_dtype, i);
    }
    job->counts[line->id] = count;
}

/* Pairs each target of a line's entries with the entry's position. Whether an entry has any cannot
 * be predicted, so a loop without a branch first picks out those that do. */
static void pair_targets(const Lines targets, const Line source, int64_t total, Pair *pairs) {
    Pair *wanted = pairs + total;
    int64_t count = 0;
    for (int64_t i = 0; i < source.count; i++) {
        wanted[count].item = i;
        count += num_targets(targets.indptr, source.indices, source.index_dtype, i) > 0;
    }
    for (int64_t i = 0; i < count; i++) {
        const Line places = stored_line(&targets, line_index(&source, wanted[i].item));
        for (int64_t j = 0; j < places.count; j++) {
            *pairs++ = (Pair){line_index(&places, j), source.first + wanted[i].item};
        }
    }
}

static void write_targets(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    Pair *pairs = job->pairs + worker * job->room;
    pair_targets(job->targets, stored_line(&job->x, line->id), line->count, pairs);
    const Pair *sorted = sort_pairs(pairs, line->count);
    for (int64_t i = 0; i < line->count; i++) {
        set_line_index(line, i, sorted[i].key);
        copy_value(job->out.values, line->first + i, job->x.values, sorted[i].item, job->size);
    }
}

static OpdockStatus spread_entries(OpResource *res, Job *job, MXTensor *out) {
    Pattern ones;
    Pattern targets;
    OPDOCK_TRY(map_pattern(res, &job->map, job->x.index_dtype, &ones));
    OPDOCK_TRY(pattern_transpose(res, &ones, &targets));
    job->targets = pattern_rows(&targets);
    OPDOCK_TRY(each_line(res, &job->x, count_targets, job));
    OPDOCK_TRY(store_counts(res, out, job->counts));
    job->out = stored_lines(out);

    int64_t longest = 0;
    for (int64_t i = 0; i < job->x.size; i++) {
        longest = max64(longest, job->counts[i]);
    }
    job->room = 2 * longest + 8; /* and two cache lines between workers */
    const Team team = team_for(res, job->x.count + job->out.count, longest);
    job->pairs = res->alloc_cpu(res, team.workers * job->room, sizeof(Pair));
    return job->pairs ? team_each_line(res, team, &job->out, write_targets, job) : OPDOCK_NO_MEMORY;
}

/* ---- Blocks -------------------------------------------------------------------------------- */

/* Stores the rows whose source a row_sparse x stores. */
static OpdockStatus store_selected_rows(OpResource *res, const Map *map, const MXTensor *x,
                                        MXTensor *out) {
    const MXSparse *rows = x->sparse;
    const Map reverse = map_reversed(*map, out);
    const int64_t candidates = map->index ? map->index->count : rows->nnz;
    int64_t *ids = res->alloc_cpu(res, candidates, sizeof *ids);
    if (!ids) {
        return OPDOCK_NO_MEMORY;
    }
    int64_t count = 0;
    for (int64_t i = 0; i < candidates; i++) {
        if (map->index) {
            ids[count] = i;
            count += bisect(rows->indices, rows->index_dtype, rows->nnz, map_source(map, i)) >= 0;
        } else {
            ids[count] = map_source(&reverse, opdock_index(rows->indices, rows->index_dtype, i));
            count += ids[count] >= 0;
        }
    }
    const Line list = id_list(ids, count);
    return store_rows(res, out, &list);
}

OpdockStatus select_mapped(OpResource *res, const Map *map, const MXTensor *x, MXTensor *out) {
    if (!is_compressed(x)) {
        OPDOCK_TRY(x->sparse && map->dim == 0 ? store_selected_rows(res, map, x, out)
                                              : store_like(res, out, x));
        return gather_values(res, map, x, out);
    }
    Job job = {.map = *map,
               .x = stored_lines(x),
               .size = OPDOCK_DTYPE_BYTES(x->dtype),
               .counts = alloc_zeros(res, out->shape[major_dim(out)], sizeof(int64_t))};
    if (!job.counts) {
        return OPDOCK_NO_MEMORY;
    }
    if (map->dim == major_dim(x)) {
        return select_lines(res, &job, out);
    }
    return map->index ? spread_entries(res, &job, out) : filter_entries(res, &job, out);
}
