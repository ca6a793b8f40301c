/* out = sqrt(the sum of x^2), or the sum of |x|. */
#include <math.h>

#include "common/values.h"
#include "operators.h"

typedef struct NormAttrs {
    int32_t ord;
} NormAttrs;

enum { FROBENIUS, L1 };
enum { CHUNK = 1 << 14 };

typedef struct Job {
    bool l1;
    MXTensor x;
    double *totals; /* forward: one for each chunk */
    MXTensor x_grad;
    double out_grad;
    double norm;
} Job;

static Job job_of(const OpdockCall *call) {
    return (Job){((const NormAttrs *)call->attrs)->ord == L1, *call->inputs[0], .totals = NULL};
}

static OpdockStatus infer_shape(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->ndim = 0;
    return OPDOCK_OK;
}

static void sum_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job *job = arg;
    double total = 0;
    for (int64_t p = begin; p < end; p++) {
        const double value = opdock_value(&job->x, p);
        total += job->l1 ? fabs(value) : value * value;
    }
    job->totals[begin / CHUNK] = total;
}

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    Job job = job_of(call);
    const int64_t chunks = ceil_div(job.x.count, CHUNK);
    job.totals = res->alloc_cpu(res, chunks, sizeof(double));
    if (!job.totals) {
        return OPDOCK_NO_MEMORY;
    }
    OPDOCK_TRY(res->parallel_for(res, job.x.count, CHUNK, sum_chunk, &job));
    double total = 0;
    for (int64_t i = 0; i < chunks; i++) {
        total += job.totals[i];
    }
    opdock_set_value(call->outputs[0], 0, job.l1 ? total : sqrt(total));
    return OPDOCK_OK;
}

static void differentiate_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Job job = *(const Job *)arg;
    for (int64_t p = begin; p < end; p++) {
        const double value = opdock_value(&job.x, p);
        const double length = job.l1 ? fabs(value) : job.norm;
        const double slope = job.l1 && isinf(value) ? copysign(1, value) : value / length;
        opdock_set_value(&job.x_grad, p, length == 0 ? 0 : job.out_grad * slope);
    }
}

static OpdockStatus backward(const OpdockCall *call, OpResource *res) {
    if (!call->input_grads[0]) {
        return OPDOCK_OK;
    }
    Job job = job_of(call);
    job.x_grad = *call->input_grads[0];
    job.out_grad = opdock_value(call->output_grads[0], 0);
    job.norm = opdock_value(call->outputs[0], 0);
    return res->parallel_for(res, job.x.count, CHUNK, differentiate_chunk, &job);
}

static const OpdockArgDef inputs[] = {
    {.name = "x", .flags = OPDOCK_ARG_DIFFERENTIABLE, .doc = "Any tensor."},
};

static const OpdockArgDef outputs[] = {{.name = "out", .doc = "A scalar."}};

static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(NormAttrs, ord, CHOICE), .choices = "fro|l1", .default_value = "fro",
     .doc = "fro is the root of the sum of squares, and l1 the sum of magnitudes (not the "
            "operator norm that NumPy calls 1)."},
};

static const OpdockKernelDef kernels[] = {
    {.name = "any", .signature = "*->dense", .dtypes = FLOATS, RUNS(forward, backward)},
};

const OpdockOpDef norm_op = {
    .name = "norm",
    .doc = "A norm of all the values of x, added up in double. The gradient at 0 is 0.",
    .flags = OPDOCK_OP_ZERO_IS_ABSENT,
    OPDOCK_LIST(inputs, inputs),
    OPDOCK_LIST(outputs, outputs),
    OPDOCK_LIST(attrs, attrs),
    OPDOCK_LIST(kernels, kernels),
    .inferShape = infer_shape,
    .samples = "x=csr:float32[m,n] ord=fro|l1\n",
};
