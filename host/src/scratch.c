/* The services that give a kernel working memory: scratch, and the pattern cache. */
#include "frame.h"

enum { CPU_ALIGNMENT = 64 };

static Derived *derive(Resource *resource, Memory *memory, const char *service,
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
    Derived *derived = memory_new_object(memory, sizeof *derived);
    if (derived) {
        *derived = (Derived){.key.where = where};
        if (block_resize(where == OPDOCK_CPU ? memory_of_cpu(memory) : memory, &derived->block,
                         count, item_size, CPU_ALIGNMENT)) {
            return derived;
        }
        derived_free_list(memory, derived);
    }
    resource_fail(resource, OPDOCK_NO_MEMORY,
                  "out of memory: %s was asked for %" PRId64 " items of %" PRId64 " bytes", service,
                  count, item_size);
    return NULL;
}

static void *keep_for_call(Frame *frame, Derived *derived) {
    derived->next = frame->derived;
    frame->derived = derived;
    return derived->block.data;
}

static void *allocate(OpResource *res, const char *service, OpdockDeviceType where, int64_t count,
                      int64_t item_size) {
    if (resource_check_use((Resource *)res, service) != OPDOCK_OK) {
        return NULL;
    }
    Frame *frame = (Frame *)res;
    Derived *derived = derive(&frame->resource, frame->memory, service, where, count, item_size);
    return derived ? keep_for_call(frame, derived) : NULL;
}

void *service_alloc_cpu(OpResource *res, int64_t count, int64_t item_size) {
    return allocate(res, "alloc_cpu", OPDOCK_CPU, count, item_size);
}

void *service_alloc_gpu(OpResource *res, int64_t count, int64_t item_size) {
    return allocate(res, "alloc_gpu", OPDOCK_CUDA, count, item_size);
}

static Derived *find(Derived *list, const struct DerivedKey *key) {
    while (list && memcmp(&list->key, key, sizeof *key) != 0) {
        list = list->next;
    }
    return list;
}

/* Entries are only ever added, at the head, so readers need no lock. Of two equal ones, the first
 * stays: every call then reads the same bytes. */
static const Derived *publish(Pattern *pattern, Derived *derived) {
    Derived *head = pattern->cache;
    do {
        const Derived *earlier = find(head, &derived->key);
        if (earlier) {
            derived->next = NULL;
            derived_free_list(pattern->memory, derived);
            return earlier;
        }
        derived->next = head;
    } while (!atomic_compare_exchange_weak(&pattern->cache, &head, derived));
    return derived;
}

static const void *check_size(Resource *resource, const Derived *found, int64_t count,
                              int64_t item_size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_size, &bytes) || bytes != found->block.bytes) {
        resource_fail(resource, OPDOCK_BAD_PLUGIN,
                      "pattern_cache has %zu bytes under tag %" PRIu64 ", not %" PRId64
                      " items of %" PRId64
                      "; what depends on more than the pattern needs a tag of its own",
                      found->block.bytes, found->key.tag, count, item_size);
        return NULL;
    }
    return found->block.data;
}

static OpdockStatus check_ordered(Resource *resource, bool ordered) {
    return ordered ? OPDOCK_OK
                   : RESOURCE_FAIL(resource, OPDOCK_NO_MEMORY, "out of memory in pattern_cache");
}

/* An entry on a GPU is memory of the pattern's stream, and the call's stream fills it. */
static OpdockStatus fill_entry(Frame *frame, const Pattern *pattern, const Derived *derived,
                               OpdockCacheFill fill, void *arg) {
    Resource *resource = &frame->resource;
    Queue *owner = derived->key.where == OPDOCK_CPU ? NULL : memory_queue(pattern->memory);
    const Queue *writer = memory_queue(frame->memory);
    OPDOCK_TRY(check_ordered(resource, !owner || queue_follow(writer, owner)));
    OpdockStatus status = resource_result(
        resource, fill(arg, &resource->table, derived->block.data), "a cache's fill");
    if (owner && status == OPDOCK_OK) {
        status = check_ordered(resource, queue_publish(owner, writer));
    }
    if (owner && status != OPDOCK_OK) {
        queue_note_visit(owner, writer); /* since the entry is about to be freed */
    }
    return status;
}

/* The bytes of an entry, which another stream may still be writing. */
static const void *await_entry(Frame *frame, const Pattern *pattern, OpdockDeviceType where,
                               const void *bytes) {
    const bool ordered = where == OPDOCK_CPU ||
                         queue_await(memory_queue(frame->memory), memory_queue(pattern->memory));
    return check_ordered(&frame->resource, ordered) == OPDOCK_OK ? bytes : NULL;
}

const void *service_pattern_cache(OpResource *res, const MXTensor *tensor, uint64_t tag,
                                  OpdockDeviceType where, int64_t count, int64_t item_size,
                                  OpdockCacheFill fill, void *arg) {
    Resource *resource = (Resource *)res;
    if (resource_check_use(resource, "pattern_cache") != OPDOCK_OK) {
        return NULL;
    }
    Frame *frame = (Frame *)res;
    Pattern *pattern = frame_pattern_of(frame, tensor);
    if (!pattern) {
        resource_fail(
            resource, OPDOCK_BAD_PLUGIN,
            "pattern_cache needs one of the call's sparse inputs, not a copy of its view");
        return NULL;
    }
    const bool lasts = pattern->view.flags & OPDOCK_PATTERN_PREPARED;
    const struct DerivedKey key = {pattern, frame->binding->plugin->cache_key, tag, tensor->stype,
                                   where};
    const Derived *found = find(lasts ? pattern->cache : frame->derived, &key);
    if (found) {
        return await_entry(frame, pattern, where, check_size(resource, found, count, item_size));
    }
    Memory *memory = lasts ? pattern->memory : frame->memory;
    Derived *derived = derive(resource, memory, "pattern_cache", where, count, item_size);
    if (!derived) {
        return NULL;
    }
    if (fill_entry(frame, pattern, derived, fill, arg) != OPDOCK_OK) {
        derived_free_list(memory, derived);
        return NULL;
    }
    derived->key = key;
    if (!lasts) {
        return keep_for_call(frame, derived);
    }
    found = publish(pattern, derived);
    return await_entry(frame, pattern, where, check_size(resource, found, count, item_size));
}
