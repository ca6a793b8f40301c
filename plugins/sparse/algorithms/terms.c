#include "terms.h"

typedef struct Job {
    Terms terms;
    Lines lines;
    Lines factor;
    bool by_index; /* whether the vector runs along the lines */
    const MXTensor *vector;
    double *totals; /* for each index, or else for each stored line */
} Job;

static OpdockStatus start_job(OpResource *res, Terms terms, const MXTensor *tensor,
                              const MXTensor *vector, Job *job) {
    const int dim = major_dim(tensor);
    *job = (Job){terms, stored_lines(tensor), .by_index = terms.dim == !dim, .vector = vector};
    return terms.factor ? lines_along(res, terms.factor, dim, &job->factor) : OPDOCK_OK;
}

static Line factor_line(const Job *job, const Line *line) {
    return find_line(&job->factor, job->terms.factor ? line->id : -1);
}

/* `value` times the factor at entry i of a line, which has `index`. */
SPECIALISED double with_factor(const Job *job, const Line *factor, int64_t i, int64_t index,
                               double value) {
    if (!job->terms.factor) {
        return value;
    }
    const int64_t position = line_find(factor, index, i);
    return position < 0 ? 0 : value * value_at(&job->factor, position);
}

static void sum_line(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line factor = factor_line(job, line);
    double total = 0;
    for (int64_t i = 0; i < line->count; i++) {
        const int64_t index = line_index(line, i);
        const double term =
            with_factor(job, &factor, i, index, value_at(&job->lines, line->first + i));
        if (job->by_index) {
            job->totals[index] += term;
        }
        total += term;
    }
    if (!job->by_index) {
        job->totals[line->place] = total;
    }
}

OpdockStatus sum_terms(OpResource *res, Terms terms, const MXTensor *x, const MXTensor *sums) {
    OPDOCK_TRY(zero_bytes(res, sums->data, value_bytes(sums)));
    if (x->count == 0) {
        return OPDOCK_OK;
    }
    Job job;
    OPDOCK_TRY(start_job(res, terms, x, sums, &job));
    const int64_t count = job.by_index ? job.lines.length : job.lines.stored;
    void *totals;
    OPDOCK_TRY(alloc_zeros(res, count, sizeof(double), &totals));
    job.totals = totals;
    /* All lines add to the totals of the indices, so one worker takes them, in order. */
    const Team team = {x->count, job.by_index ? 1 : res->num_workers};
    OPDOCK_TRY(team_each_line(res, team, &job.lines, sum_line, &job));
    double all = 0;
    for (int64_t i = 0; i < count; i++) {
        all += job.totals[i];
        if (terms.dim != NO_DIM) {
            opdock_set_value(sums, job.by_index ? i : stored_line(&job.lines, i).id,
                             terms.alpha * job.totals[i]);
        }
    }
    if (terms.dim == NO_DIM) {
        opdock_set_value(sums, 0, terms.alpha * all);
    }
    return OPDOCK_OK;
}

static void spread_line(const void *arg, const Line *line, int64_t worker) {
    const Job *job = arg;
    const Line factor = factor_line(job, line);
    const int64_t item = job->terms.dim == NO_DIM ? 0 : line->id;
    for (int64_t i = 0; i < line->count; i++) {
        const int64_t index = line_index(line, i);
        const double weight =
            job->terms.alpha * opdock_value(job->vector, job->by_index ? index : item);
        set_value_at(&job->lines, line->first + i, with_factor(job, &factor, i, index, weight));
    }
}

OpdockStatus spread_terms(OpResource *res, Terms terms, const MXTensor *vector,
                          const MXTensor *out) {
    Job job;
    OPDOCK_TRY(start_job(res, terms, out, vector, &job));
    return each_line(res, &job.lines, spread_line, &job);
}
