/* A csr or csc is selected from in two passes: one counts the entries of each line of the result,
 * the other writes them. Along the compressed axis whole lines are copied. Across it, each entry
 * goes to the places that the reverse of the map names. */
#include "selection.h"

#include "gpu.h"
#include "multiply.h"
#include "sort.h"

enum { LINES_AHEAD = 12, BYTES_AHEAD = 1024 }; /* how far to prefetch */

typedef struct Job {
    Map map;
    Lines x;
    Lines out;
    int64_t size; /* of a value */
    int64_t *counts;
    int64_t *starts;  /* for whole lines: where each is in x */
    bool *wanted;     /* for an index: whether each j is a source, */
    Lines targets;    /* and in line j, each k whose source it is */
    bool repeats;     /* whether any j has several */
    uint64_t *picked; /* a bit for each entry of x, set if its index is wanted */
    Pair *pairs;      /* `room` for each worker, to sort a line of the result in */
    int64_t room;
} Job;

/* ---- Whole lines --------------------------------------------------------------------------- */

/* Lines in random order miss the cache, so each is asked for some time before it is copied. */
static void copy_lines(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job job = *(const Job *)arg;
    const int64_t index_size = OPDOCK_DTYPE_BYTES(job.x.index_dtype);
    int64_t to = stored_line(&job.out, begin).first;
    for (int64_t k = begin - LINES_AHEAD; k < end; k++) {
        const int64_t next = k + LINES_AHEAD;
        if (next < end) {
            prefetch_run(job.x.indices, job.starts[next], job.counts[next], index_size);
            prefetch_run(job.x.values, job.starts[next], job.counts[next], job.size);
        }
        if (k >= begin && job.counts[k] > 0) {
            copy_run((void *)job.out.indices, to, job.x.indices, job.starts[k], job.counts[k],
                     index_size);
            copy_run(job.out.values, to, job.x.values, job.starts[k], job.counts[k], job.size);
            to += job.counts[k];
        }
    }
}

static OpdockStatus select_lines(OpResource *res, Job *job, MXTensor *out) {
    const Map map = job->map;
    const Lines x = job->x;
    const int64_t size = out->shape[map.dim];
    job->starts = res->alloc_cpu(res, size, sizeof(int64_t));
    if (!job->starts) {
        return OPDOCK_NO_MEMORY;
    }
    for (int64_t k = 0; k < size; k++) {
        const Line source = find_line(&x, map_source(&map, k));
        job->starts[k] = source.first;
        job->counts[k] = source.count;
    }
    OPDOCK_TRY(store_counts(res, out, job->counts));
    job->out = stored_lines(out);
    const int64_t grain = grain_for(CACHE_LINE + 2 * value_bytes(out) / max64(1, size));
    return res->parallel_for(res, size, grain, copy_lines, job);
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

/* A line's words of job->picked. Lines start on words of their own. */
static uint64_t *picked_words(const Job *job, const Line *line) {
    return job->picked + line->id + line->first / 64;
}

/* Whether an entry is wanted cannot be predicted, so the loop that finds out takes no branch on it,
 * and the others visit only those that are. */
static void count_targets(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line source = *line;
    const OpdockDType dtype = source.index_dtype;
    const bool *wanted = job->wanted;
    uint64_t *words = picked_words(job, &source);
    int64_t count = 0;
    for (int64_t begin = 0; begin < source.count; begin += 64) {
        uint64_t bits = 0;
        prefetch_past(source.indices, begin * OPDOCK_DTYPE_BYTES(dtype) + BYTES_AHEAD);
#pragma GCC unroll 4
        for (int64_t i = 0, end = min64(64, source.count - begin); i < end; i++) {
            bits |= (uint64_t)wanted[opdock_index(source.indices, dtype, begin + i)] << i;
        }
        *words++ = bits;
        for (; bits && job->repeats; bits &= bits - 1) {
            const int64_t index = line_index(&source, begin + __builtin_ctzll(bits));
            count += stored_line(&job->targets, index).count;
        }
        count += __builtin_popcountll(bits);
    }
    job->counts[source.id] = count;
}

static void write_targets(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line source = stored_line(&job->x, line->id);
    const Line result = *line;
    const OpdockDType dtype = source.index_dtype;
    const uint64_t *words = picked_words(job, &source);
    Pair *pairs = job->pairs + worker * job->room;
    prefetch_past(job->x.values, source.first * job->size + BYTES_AHEAD);
    for (int64_t begin = 0, count = 0; count < result.count; begin += 64) {
        for (uint64_t bits = *words++; bits; bits &= bits - 1) {
            const int64_t position = source.first + begin + __builtin_ctzll(bits);
            const int64_t index = opdock_index(job->x.indices, dtype, position);
            int64_t p = opdock_index(job->targets.indptr, dtype, index);
            do {
                pairs[count++] = (Pair){opdock_index(job->targets.indices, dtype, p), position};
            } while (job->repeats && ++p < opdock_index(job->targets.indptr, dtype, index + 1));
        }
    }
    const Pair *sorted = sort_pairs(pairs, result.count);
    for (int64_t i = 0; i < result.count; i++) {
        set_line_index(&result, i, sorted[i].key);
        copy_value(job->out.values, result.first + i, job->x.values, sorted[i].item, job->size);
    }
}

static OpdockStatus spread_entries(OpResource *res, Job *job, MXTensor *out) {
    Pattern ones;
    Pattern targets;
    OPDOCK_TRY(map_pattern(res, &job->map, job->x.index_dtype, &ones));
    OPDOCK_TRY(pattern_transpose(res, &ones, &targets));
    job->targets = pattern_rows(&targets);
    job->wanted = alloc_zeros(res, ones.columns, sizeof(bool));
    job->picked = res->alloc_cpu(res, job->x.size + job->x.count / 64, sizeof(uint64_t));
    if (!job->wanted || !job->picked) {
        return OPDOCK_NO_MEMORY;
    }
    for (int64_t p = 0; p < ones.nnz; p++) {
        job->repeats |= job->wanted[pattern_column(&ones, p)];
        job->wanted[pattern_column(&ones, p)] = true;
    }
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

/* ---- Any storage type ---------------------------------------------------------------------- */

OpdockStatus select_mapped(OpResource *res, const Map *map, const MXTensor *x, MXTensor *out) {
    RETURN_IF_ON_GPU(x, select_mapped_cuda(res, map->dim, map->index, map->offset, x, out));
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

OpdockStatus select_backward(OpResource *res, const Map *map, const MXTensor *out_grad,
                             const MXTensor *x_grad) {
    if (!x_grad) {
        return OPDOCK_OK;
    }
    RETURN_IF_ON_GPU(
        x_grad, select_backward_cuda(res, map->dim, map->index, map->offset, out_grad, x_grad));
    if (!map->index) {
        const Map reverse = map_reversed(*map, out_grad);
        return gather_values(res, &reverse, out_grad, x_grad);
    }
    const Lines lines = stored_lines(x_grad);
    Lines left;
    Lines right;
    OPDOCK_TRY(scatter_factors(res, map, out_grad, &left, &right));
    return multiply_lines_into(res, &left, &right, &lines);
}
