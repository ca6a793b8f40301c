#include "cuda_transfer.h"

#include "construct.h"
#include "convert.h"
#include "instance/instance.h"
#include "validate_indices.h"

/* A copy between the CPU and a GPU, in either direction. */
typedef struct Transfer {
    Memory *from, *to; /* references; one of them has the queue */
    const Queue *queue;
    OpdockDeviceType device_type; /* of the target */
    int32_t device_id;
} Transfer;

static OpdockStatus transfer_open(Transfer *transfer, const OpdockTensor *source, void *stream,
                                  OpdockError *error) {
    OPDOCK_TRY(memory_open(source->memory, source->view.device_type, source->view.device_id, stream,
                           &transfer->from, error));
    const OpdockStatus status = memory_open(source->memory, transfer->device_type,
                                            transfer->device_id, stream, &transfer->to, error);
    if (status != OPDOCK_OK) {
        memory_release(transfer->from);
        return status;
    }
    transfer->queue = memory_queue(transfer->from) ?: memory_queue(transfer->to);
    return OPDOCK_OK;
}

static bool copy_block(const Transfer *transfer, const Block *to, const void *from) {
    return queue_copy(transfer->queue, to->data, from, to->bytes);
}

static bool copy_pattern(const Transfer *transfer, const Pattern *source, OpdockTensor *copy) {
    const MXSparse *from = &source->view;
    Pattern *pattern = pattern_new(transfer->to, from->index_dtype, source->lines);
    if (!pattern) {
        return false;
    }
    pattern->is_graph = source->is_graph;
    const bool resized = pattern_resize(pattern, from->nnz, from->edge_ids != NULL);
    tensor_set_pattern(copy, pattern);
    return resized && copy_block(transfer, &pattern->indptr, from->indptr) &&
           copy_block(transfer, &pattern->indices, from->indices) &&
           copy_block(transfer, &pattern->edge_ids, from->edge_ids);
}

/* Makes the copy wait for the work on the streams that the source belongs to. */
static bool follow_source(const Transfer *transfer, const OpdockTensor *source) {
    const Queue *own = memory_queue(source->memory);
    const Queue *of_pattern = source->pattern ? memory_queue(source->pattern->memory) : NULL;
    return (!own || queue_follow(transfer->queue, own)) &&
           (!of_pattern || queue_follow(transfer->queue, of_pattern));
}

/* NULL if that fails. It waits even then, since the stream may still be using CPU memory. */
static OpdockTensor *copy_tensor(const Transfer *transfer, OpdockTensor *source) {
    if (!follow_source(transfer, source)) {
        return NULL;
    }
    MXTensor view = source->view;
    view.device_type = transfer->device_type;
    view.device_id = transfer->device_id;
    OpdockTensor *compact = source->flags & TENSOR_STRIDED
                                ? convert_to_dense(transfer->from, source)
                                : opdock_tensor_retain(source);
    OpdockTensor *copy = compact ? tensor_new(transfer->to, &view) : NULL;
    bool copied = copy && (!source->pattern || copy_pattern(transfer, source->pattern, copy));
    if (copied && source->view.data) {
        copied =
            tensor_resize_values(copy) && copy_block(transfer, &copy->values, compact->view.data);
    } else if (copied) {
        copy->view.count = source->view.count;
    }
    copied &= queue_finish(transfer->queue);
    opdock_tensor_release(compact);
    if (!copied) {
        opdock_tensor_release(copy);
        return NULL;
    }
    return copy;
}

static OpdockStatus transfer(OpdockTensor *source, OpdockDeviceType device_type, int32_t device_id,
                             void *stream, OpdockTensor **tensor, OpdockError *error) {
    Transfer transfer = {.device_type = device_type, .device_id = device_id};
    OPDOCK_TRY(transfer_open(&transfer, source, stream, error));
    OpdockTensor *copy = NULL;
    OpdockStatus status =
        deliver_tensor(copy_tensor(&transfer, source), &source->view, &copy, error);
    status = queue_explain(transfer.queue, status, error);
    memory_release(transfer.from);
    memory_release(transfer.to);
    OPDOCK_TRY(status);
    /* Kernels cannot make graphs, so those were checked when they were built. */
    if (device_type == OPDOCK_CPU && copy->pattern && !copy->pattern->is_graph &&
        validate_pattern(&copy->view, error) != OPDOCK_OK) {
        opdock_tensor_release(copy);
        error_prepend(error, "the CUDA kernel that made this tensor gave it a broken pattern: ");
        return error ? (error->code = OPDOCK_BAD_PLUGIN) : OPDOCK_BAD_PLUGIN;
    }
    *tensor = copy;
    return OPDOCK_OK;
}

OpdockStatus opdock_tensor_to_device(OpdockTensor *source, OpdockDeviceType device_type,
                                     int32_t device_id, void *stream, OpdockTensor **tensor,
                                     OpdockError *error) {
    MXTensor view = source->view;
    view.device_type = device_type;
    view.device_id = device_id;
    OPDOCK_TRY(check_description(&view, true, error));
    if (device_type == source->view.device_type && device_id == source->view.device_id) {
        *tensor = opdock_tensor_retain(source);
        return OPDOCK_OK;
    }
    if (device_type == OPDOCK_CPU || source->view.device_type == OPDOCK_CPU) {
        return transfer(source, device_type, device_id, stream, tensor, error);
    }
    /* Between two GPUs, by way of the CPU, which needs no access from one to the other. */
    OpdockTensor *staged = NULL;
    OPDOCK_TRY(transfer(source, OPDOCK_CPU, 0, NULL, &staged, error));
    const OpdockStatus status = transfer(staged, device_type, device_id, stream, tensor, error);
    opdock_tensor_release(staged);
    return status;
}

OpdockStatus opdock_stream_synchronize(OpdockHost *host, OpdockDeviceType device_type,
                                       int32_t device_id, void *stream, OpdockError *error) {
    OPDOCK_TRY(check_device(device_type, device_id, error));
    if (device_type == OPDOCK_CPU) {
        return OPDOCK_OK;
    }
    Memory *memory = NULL;
    OPDOCK_TRY(memory_open(host->memory, device_type, device_id, stream, &memory, error));
    const OpdockStatus status = memory_explain(
        memory, queue_finish(memory_queue(memory)) ? OPDOCK_OK : FAIL_NO_MEMORY(error), error);
    memory_release(memory);
    return status;
}

/* ---- Entries on a GPU ---------------------------------------------------------------------- */

/* The CPU's copies of the caller's arrays, and the tensor that it has made of them. */
enum { INDPTR, INDICES, ROWS, COLUMNS, VALUES, RESULT, NUM_STAGED };

/* Points one of the entries' arrays at a copy on the CPU. */
static OpdockStatus stage_array(OpdockHost *host, const OpdockEntries *entries, int64_t count,
                                const void **array, OpdockTensor **staged, OpdockError *error) {
    if (!*array) {
        return OPDOCK_OK;
    }
    const OpdockArray given = {.struct_size = sizeof given,
                               .ndim = 1,
                               .shape = &count,
                               .data = (void *)*array,
                               .dtype = entries->index_dtype,
                               .device_type = entries->device_type,
                               .device_id = entries->device_id,
                               .stream = entries->stream};
    OpdockTensor *wrapped = NULL;
    OPDOCK_TRY(opdock_tensor_wrap(host, &given, &wrapped, error));
    const OpdockStatus status = transfer(wrapped, OPDOCK_CPU, 0, entries->stream, staged, error);
    opdock_tensor_release(wrapped);
    *array = status == OPDOCK_OK ? (*staged)->view.data : NULL;
    return status;
}

static OpdockStatus build_on_cpu(OpdockHost *host, const OpdockEntries *entries, int64_t lines,
                                 OpdockTensor *values, OpdockTensor **staged, OpdockError *error) {
    OpdockEntries local = *entries;
    local.struct_size = sizeof local;
    local.device_type = OPDOCK_CPU;
    local.device_id = 0;
    local.flags &= ~OPDOCK_ENTRIES_BORROW;
    const int64_t starts = (int64_t)((uint64_t)lines + 1);
    OPDOCK_TRY(stage_array(host, entries, starts, &local.indptr, &staged[INDPTR], error));
    OPDOCK_TRY(stage_array(host, entries, local.count, &local.indices, &staged[INDICES], error));
    OPDOCK_TRY(stage_array(host, entries, local.count, &local.rows, &staged[ROWS], error));
    OPDOCK_TRY(stage_array(host, entries, local.count, &local.columns, &staged[COLUMNS], error));
    if (values) {
        OPDOCK_TRY(transfer(values, OPDOCK_CPU, 0, entries->stream, &staged[VALUES], error));
    }
    return opdock_tensor_sparse(host, &local, staged[VALUES], &staged[RESULT], error);
}

/* Where the CPU's tensor shares its copy of the values, the GPU's shares the caller's. */
static OpdockStatus send_back(const OpdockEntries *entries, OpdockTensor *values,
                              OpdockTensor **staged, OpdockTensor **tensor, OpdockError *error) {
    OpdockTensor *built = staged[RESULT];
    if (!values || built->view.data != staged[VALUES]->view.data) {
        return transfer(built, entries->device_type, entries->device_id, entries->stream, tensor,
                        error);
    }
    OpdockTensor *bare = NULL;
    OpdockTensor *pattern = NULL;
    const OpdockStatus status =
        opdock_tensor_with_values(built, NULL, &bare, error)
            ?: transfer(bare, entries->device_type, entries->device_id, entries->stream, &pattern, error)
            ?: opdock_tensor_with_values(pattern, values, tensor, error);
    opdock_tensor_release(bare);
    opdock_tensor_release(pattern);
    return status;
}

OpdockStatus transfer_entries(OpdockHost *host, const OpdockEntries *entries, int64_t lines,
                              OpdockTensor *values, OpdockTensor **tensor, OpdockError *error) {
    OpdockTensor *staged[NUM_STAGED] = {0};
    const OpdockStatus status = build_on_cpu(host, entries, lines, values, staged, error)
                                    ?: send_back(entries, values, staged, tensor, error);
    for (int i = 0; i < NUM_STAGED; i++) {
        opdock_tensor_release(staged[i]);
    }
    return status;
}
