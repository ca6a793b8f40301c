#include "columns.h"

enum { MOST_TRIES = 256 };

static void release_tensor(void *tensor) {
    opdock_tensor_release(tensor);
}

static OpdockStatus vector_of(OpdockHost *host, OpdockTensor *column, OpdockTensor **vector,
                              OpdockError *error) {
    const MXTensor *view = opdock_tensor_view(column);
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 1,
                               .shape = view->shape,
                               .data = view->data,
                               .dtype = view->dtype,
                               .release = release_tensor,
                               .owner = column};
    OPDOCK_TRY(opdock_tensor_wrap(host, &array, vector, error));
    opdock_tensor_retain(column);
    return OPDOCK_OK;
}

static bool inference_takes(const Job *job, OpdockTensor *const *vectors, uint64_t chosen) {
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    OpdockTensor *outputs[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        inputs[i] = chosen >> i & 1 ? vectors[i] : job->inputs[i];
    }
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .flags = OPDOCK_ALLOW_FALLBACK,
                                   .inputs = inputs,
                                   .num_inputs = job->op->inputs_count,
                                   .outputs = outputs,
                                   .num_outputs = job->op->outputs_count};
    const OpdockStatus status = opdock_infer(job->binding, &invocation, NULL);
    for (uint32_t i = 0; i < job->op->outputs_count; i++) {
        opdock_tensor_release(outputs[i]);
    }
    return status == OPDOCK_OK;
}

/* Goes through the subsets of `columns`, starting with none. */
static uint64_t choose_vectors(const Job *job, OpdockTensor *const *vectors, uint64_t columns) {
    uint64_t chosen = 0;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (inference_takes(job, vectors, chosen)) {
            return chosen;
        }
        chosen = (chosen - columns) & columns;
        if (!chosen) {
            break;
        }
    }
    return 0;
}

OpdockStatus take_columns_as_vectors(Job *job, uint64_t columns, OpdockError *error) {
    OpdockTensor *vectors[OPDOCK_MAX_ARGS] = {0};
    OpdockStatus status = OPDOCK_OK;
    for (uint32_t i = 0; i < job->op->inputs_count && status == OPDOCK_OK; i++) {
        if (columns >> i & 1) {
            status = vector_of(job->host, job->inputs[i], &vectors[i], error);
        }
    }
    const uint64_t chosen =
        columns && status == OPDOCK_OK ? choose_vectors(job, vectors, columns) : 0;
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        if (chosen >> i & 1) {
            opdock_tensor_release(job->inputs[i]);
            job->inputs[i] = vectors[i];
        } else {
            opdock_tensor_release(vectors[i]);
        }
    }
    return status;
}
