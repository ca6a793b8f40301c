#include "recompress.h"

#include "common/pattern/derived.h"
#include "common/pattern/transpose.h"
#include "common/values.h"

OpdockStatus recompress(OpResource *res, const MXTensor *x, MXTensor *out) {
    const Pattern pattern = pattern_of(x);
    OPDOCK_TRY(res->alloc_sparse(res, out, pattern.nnz));
    return transpose_entries(res, &pattern, x->data, OPDOCK_DTYPE_BYTES(x->dtype),
                             out->sparse->indptr, out->sparse->indices, out->data);
}

typedef struct Return {
    Pattern transposed;
    const MXTensor *from;
    MXTensor *to;
} Return;

static void return_values(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Return *job = arg;
    const int64_t size = OPDOCK_DTYPE_BYTES(job->to->dtype);
    for (int64_t p = begin; p < end; p++) {
        copy_value(job->to->data, pattern_slot(&job->transposed, p), job->from->data, p, size);
    }
}

OpdockStatus recompress_backward(OpResource *res, const MXTensor *x, const MXTensor *out_grad,
                                 MXTensor *x_grad) {
    const Pattern pattern = pattern_of(x);
    Return job = {.from = out_grad, .to = x_grad};
    OPDOCK_TRY(pattern_transpose(res, &pattern, &job.transposed));
    return res->parallel_for(res, pattern.nnz, grain_for(16), return_values, &job);
}
