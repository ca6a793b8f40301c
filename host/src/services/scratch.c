/* OpResource.alloc_cpu and alloc_gpu give a kernel scratch. The cache allocates in the same way. */
#include "services.h"

enum { CPU_ALIGNMENT = 64 };

KernelBuffer *scratch_new(Resource *resource, Memory *memory, const char *service,
                          OpdockDeviceType where, int64_t count, int64_t item_size) {
    if (count < 0 || item_size < 0) {
        resource_fail(resource, OPDOCK_BAD_PLUGIN,
                      "%s was asked for %" PRId64 " items of %" PRId64 " bytes", service, count,
                      item_size);
        return NULL;
    }
    if (where != OPDOCK_CPU && (where != OPDOCK_CUDA || !memory_queue(memory))) {
        resource_fail(resource, OPDOCK_BAD_PLUGIN, "%s was asked for device memory %s", service,
                      where == OPDOCK_CUDA ? "in a CPU kernel" : "of an unknown type");
        return NULL;
    }
    KernelBuffer *buffer = memory_new_object(memory, sizeof *buffer);
    if (buffer) {
        *buffer = (KernelBuffer){.key.where = where};
        if (block_resize(where == OPDOCK_CPU ? memory_of_cpu(memory) : memory, &buffer->block,
                         count, item_size, CPU_ALIGNMENT)) {
            return buffer;
        }
        buffers_free(memory, buffer);
    }
    resource_fail(resource, OPDOCK_NO_MEMORY,
                  "out of memory: %s was asked for %" PRId64 " items of %" PRId64 " bytes", service,
                  count, item_size);
    return NULL;
}

void *scratch_keep(Frame *frame, KernelBuffer *buffer) {
    buffer->next = frame->buffers;
    frame->buffers = buffer;
    return buffer->block.data;
}

static void *allocate(OpResource *res, const char *service, OpdockDeviceType where, int64_t count,
                      int64_t item_size) {
    if (resource_check_use((Resource *)res, service) != OPDOCK_OK) {
        return NULL;
    }
    Frame *frame = (Frame *)res;
    KernelBuffer *buffer =
        scratch_new(&frame->resource, frame->memory, service, where, count, item_size);
    return buffer ? scratch_keep(frame, buffer) : NULL;
}

void *service_alloc_cpu(OpResource *res, int64_t count, int64_t item_size) {
    return allocate(res, "alloc_cpu", OPDOCK_CPU, count, item_size);
}

void *service_alloc_gpu(OpResource *res, int64_t count, int64_t item_size) {
    return allocate(res, "alloc_gpu", OPDOCK_CUDA, count, item_size);
}
