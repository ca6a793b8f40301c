#include "recompress.h"

#include "common/pattern/derived.h"
#include "common/pattern/transpose.h"
#include "common/values.h"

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

OpdockStatus recompress(const OpdockCall *call, OpResource *res) {
    const Pattern pattern = pattern_of(call->inputs[0]);
    const MXTensor *from = source_of(call);
    MXTensor *to = result_of(call);
    if (call->input_grads) {
        Return job = {.from = from, .to = to};
        OPDOCK_TRY(pattern_transpose(res, &pattern, &job.transposed));
        return res->parallel_for(res, pattern.nnz, grain_for(16), return_values, &job);
    }
    OPDOCK_TRY(res->alloc_sparse(res, to, pattern.nnz));
    return transpose_entries(res, &pattern, from->data, OPDOCK_DTYPE_BYTES(to->dtype),
                             to->sparse->indptr, to->sparse->indices, to->data);
}
