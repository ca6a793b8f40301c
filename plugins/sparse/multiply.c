#include "multiply.h"

#include "sort.h"

/* Before counting this many entries, find out whether there is room for them. */
#define MANY_ENTRIES ((int64_t)1 << 28)

typedef struct Job {
    double alpha;
    const Lines *left;
    const Lines *right;
    Lines out;
    int64_t *counts; /* of each line of the result */
    /* Each worker has `stride` sums and flags, one for each index, which are zero between lines,
     * and room to sort the indices of one line. */
    int64_t stride;
    int64_t room;
    double *sums;
    bool *seen;
    Pair *found;
} Job;

/* Whether these are the stored lines of a csr or csc with narrow indices, the case to be fast. */
static bool is_plain(const Lines *lines) {
    return lines->indptr && lines->index_dtype == OPDOCK_INT32 && !lines->slots &&
           lines->stored == lines->size;
}

/* Plain lines, in a form that tells the compiler so. */
SPECIALISED Lines as_plain(const Lines *lines, OpdockDType dtype) {
    if (!lines->indptr || !lines->indices) {
        __builtin_unreachable();
    }
    return (Lines){.length = lines->length,
                   .index_dtype = OPDOCK_INT32,
                   .dtype = dtype,
                   .values = lines->values,
                   .indptr = lines->indptr,
                   .indices = lines->indices,
                   .step = 1};
}

/* ---- Values -------------------------------------------------------------------------------- */

SPECIALISED void add_products(const Lines left, const Line line, const Lines right,
                              double *restrict sums) {
    for (int64_t i = 0; i < line.count; i++) {
        const double weight = left.values ? value_at(&left, line_position(&line, i)) : 1;
        const Line term = find_line(&right, line_index(&line, i));
        if (!right.values) {
            for (int64_t j = 0; j < term.count; j++) {
                sums[line_index(&term, j)] += weight;
            }
        } else if (!term.indices && term.step == 1) {
            for (int64_t j = 0; j < term.count; j++) {
                sums[j] += weight * value_at(&right, term.first + j);
            }
        } else {
            for (int64_t j = 0; j < term.count; j++) {
                sums[line_index(&term, j)] += weight * value_at(&right, line_position(&term, j));
            }
        }
    }
}

static void write_values(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line left = find_line(job->left, line->id);
    double *sums = job->sums + worker * job->stride;
    if (!is_plain(job->right)) {
        add_products(*job->left, left, *job->right, sums);
    } else if (job->right->dtype == OPDOCK_FLOAT32) {
        add_products(*job->left, left, as_plain(job->right, OPDOCK_FLOAT32), sums);
    } else {
        add_products(*job->left, left, as_plain(job->right, OPDOCK_FLOAT64), sums);
    }
    const Line result = *line;
    const Lines out = job->out;
    const double alpha = job->alpha;
    for (int64_t i = 0; i < result.count; i++) {
        double *sum = &sums[line_index(&result, i)];
        set_value_at(&out, line_position(&result, i), alpha * *sum);
        *sum = 0;
    }
}

/* The team for about `entries` times a line of `right`. */
static Team team_of(OpResource *res, const Job *job, int64_t entries) {
    const int64_t products =
        saturating_multiply(entries, ceil_div(job->right->count, max64(1, job->right->size)));
    return team_for(res, saturating_add(products, job->out.count), job->right->length);
}

/* Runs `body` for each line of the result, with sums. */
static OpdockStatus fill_lines(OpResource *res, Job *job, Team team, LineBody *body) {
    if (job->out.count == 0) {
        return OPDOCK_OK;
    }
    job->sums = alloc_zeros(res, saturating_multiply(team.workers, job->stride), sizeof(double));
    return job->sums ? team_each_line(res, team, &job->out, body, job) : OPDOCK_NO_MEMORY;
}

static Job job_of(double alpha, const Lines *left, const Lines *right) {
    /* The padding keeps the workers off each other's cache lines. */
    return (Job){alpha, left, right, .stride = saturating_add(right->length, 64)};
}

OpdockStatus multiply_lines_into(OpResource *res, double alpha, const Lines *left,
                                 const Lines *right, const Lines *out) {
    Job job = job_of(alpha, left, right);
    job.out = *out;
    return fill_lines(res, &job, team_of(res, &job, left->count), write_values);
}

/* ---- Patterns ------------------------------------------------------------------------------ */

SPECIALISED int64_t list_indices(const Line line, const Lines right, bool *restrict seen,
                                 Pair *restrict found) {
    int64_t count = 0;
    for (int64_t i = 0; i < line.count && count < right.length; i++) {
        const Line term = find_line(&right, line_index(&line, i));
        for (int64_t j = 0; j < term.count; j++) {
            const int64_t index = line_index(&term, j);
            found[count].key = index;
            count += !seen[index];
            seen[index] = true;
        }
    }
    for (int64_t i = 0; i < count; i++) {
        seen[found[i].key] = false;
    }
    return count;
}

/* Lists, in the worker's room and in any order, the indices that a line of `left` reaches. */
static int64_t reach(const Job *job, const Line *left, int64_t worker) {
    bool *seen = job->seen + worker * job->stride;
    Pair *found = job->found + worker * job->room;
    return is_plain(job->right) ? list_indices(*left, as_plain(job->right, 0), seen, found)
                                : list_indices(*left, *job->right, seen, found);
}

static void count_line(const void *arg, const Line *left, int64_t worker) {
    const Job *job = arg;
    job->counts[left->id] = reach(job, left, worker);
}

static void write_line(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line left = find_line(job->left, line->id);
    const Line result = *line;
    const Pair *sorted = sort_pairs(job->found + worker * job->room, reach(job, &left, worker));
    for (int64_t i = 0; i < result.count; i++) {
        set_line_index(&result, i, sorted[i].key);
    }
    write_values(job, line, worker);
}

/* The longest line of `right` that a line of `left` names: the least that the result can have. */
static int64_t longest_term(const Job *job, const Line *left) {
    int64_t longest = 0;
    for (int64_t i = 0; i < left->count; i++) {
        longest = max64(longest, find_line(job->right, line_index(left, i)).count);
    }
    return longest;
}

static void bound_line(const void *arg, const Line *left, int64_t worker) {
    const Job *job = arg;
    job->counts[left->id] = longest_term(job, left);
}

/* Counting 10^12 entries would take an hour, only for them to be refused. */
static OpdockStatus refuse_early(OpResource *res, const Job *job, MXTensor *out) {
    OPDOCK_TRY(each_line(res, job->left, bound_line, job));
    int64_t least = 0;
    for (int64_t i = 0; i < job->left->size; i++) {
        least = saturating_add(least, job->counts[i]);
    }
    if (least < MANY_ENTRIES) {
        return OPDOCK_OK;
    }
    OPDOCK_TRY(res->alloc_sparse(res, out, least));
    return res->alloc_sparse(res, out, 0);
}

static OpdockStatus multiply_compressed(OpResource *res, Job *job, MXTensor *out) {
    const Team team = team_of(res, job, job->left->count);
    job->room = 2 * min64(job->right->length, job->right->count) + 4;
    job->counts = alloc_zeros(res, job->left->size, sizeof(int64_t));
    job->seen = alloc_zeros(res, saturating_multiply(team.workers, job->stride), sizeof(bool));
    job->found = res->alloc_cpu(res, team.workers * job->room, sizeof(Pair));
    if (!job->counts || !job->seen || !job->found) {
        return OPDOCK_NO_MEMORY;
    }
    OPDOCK_TRY(refuse_early(res, job, out));
    OPDOCK_TRY(team_each_line(res, team, job->left, count_line, job));
    OPDOCK_TRY(store_counts(res, out, job->counts));
    job->out = stored_lines(out);
    return fill_lines(res, job, team, write_line);
}

static OpdockStatus store_reached_rows(OpResource *res, const Job *job, MXTensor *out) {
    const int64_t candidates = job->left->count ? job->left->stored : 0;
    int64_t *ids = res->alloc_cpu(res, candidates, sizeof *ids);
    if (!ids) {
        return OPDOCK_NO_MEMORY;
    }
    int64_t count = 0;
    for (int64_t place = 0; place < candidates; place++) {
        const Line left = stored_line(job->left, place);
        ids[count] = left.id;
        count += longest_term(job, &left) > 0;
    }
    const Line list = id_list(ids, count);
    return store_rows(res, out, &list);
}

OpdockStatus multiply_lines(OpResource *res, double alpha, const Lines *left, const Lines *right,
                            MXTensor *out) {
    Job job = job_of(alpha, left, right);
    if (is_compressed(out)) {
        return multiply_compressed(res, &job, out);
    }
    OPDOCK_TRY(out->stype == OPDOCK_ROW_SPARSE ? store_reached_rows(res, &job, out) : OPDOCK_OK);
    const Lines rows = stored_lines(out);
    return multiply_lines_into(res, alpha, left, right, &rows);
}

/* ---- Sampled products ---------------------------------------------------------------------- */

/* Here the sums hold a line of `left`, spread out. Nothing reads what earlier lines left there. */
static void write_dots(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Lines right = *job->right;
    const Line left = find_line(job->left, line->id);
    double *spread = job->sums + worker * job->stride;
    for (int64_t j = 0; j < left.count; j++) {
        spread[line_index(&left, j)] = value_at(job->left, line_position(&left, j));
    }
    for (int64_t i = 0; i < line->count; i++) {
        const Line term = find_line(&right, line_index(line, i));
        double sum = 0;
        for (int64_t j = 0; j < term.count; j++) {
            sum += spread[line_index(&term, j)] * value_at(&right, line_position(&term, j));
        }
        set_value_at(&job->out, line_position(line, i), sum);
    }
}

OpdockStatus dot_lines_into(OpResource *res, const Lines *left, const Lines *right,
                            const Lines *out) {
    Job job = job_of(1, left, right);
    job.out = *out;
    return fill_lines(res, &job, team_of(res, &job, out->count), write_dots);
}
