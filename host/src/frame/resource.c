#include "resource.h"

static void fail_first(Resource *resource, OpdockStatus code, const Cause *cause,
                       const char *format, va_list args) {
    OpdockStatus none = OPDOCK_OK;
    if (atomic_compare_exchange_strong(&resource->status, &none, code)) {
        error_set_list(&resource->error, code, format, args);
        error_set_cause(&resource->error, cause);
    }
}

OpdockStatus resource_fail(Resource *resource, OpdockStatus code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    fail_first(resource, code, NULL, format, args);
    va_end(args);
    return code;
}

OpdockStatus resource_blame(Resource *resource, const Cause *cause, const char *format, ...) {
    va_list args;
    va_start(args, format);
    fail_first(resource, OPDOCK_BAD_PLUGIN, cause, format, args);
    va_end(args);
    return OPDOCK_BAD_PLUGIN;
}

static OpdockStatus known_failure(OpdockStatus code) {
    return code > OPDOCK_OK && code <= OPDOCK_DEVICE_ERROR ? code : OPDOCK_FAILED;
}

OpdockStatus service_fail(OpResource *res, OpdockStatus code, const char *message) {
    resource_fail((Resource *)res, known_failure(code), "%s", message ?: "it gave no message");
    return code;
}

OpdockStatus resource_failure(Resource *resource, OpdockStatus returned, const char *hook) {
    resource_fail(resource, known_failure(returned), "%s returned %d and gave no message", hook,
                  returned);
    return resource->status;
}

OpdockStatus resource_check_use(Resource *resource, const char *service) {
    if (!resource->serves || !resource->activity.hook) {
        return resource_fail(resource, OPDOCK_BAD_PLUGIN,
                             "%s was called outside forward and backward", service);
    }
    const char *fault = resource->loop ? "inside parallel_for"
                        : !pthread_equal(resource->activity.thread, pthread_self())
                            ? "from a thread other than the kernel's"
                            : NULL;
    return fault ? resource_blame(resource, CAUSE(OPDOCK_CAUSE_WRONG_THREAD), "%s was called %s",
                                  service, fault)
                 : OPDOCK_OK;
}

void resource_init(Resource *resource, const OpResource *services, CacheSizes caches) {
    resource->table = *services;
    resource->table.core_cache_bytes = caches.core_cache_bytes;
    resource->table.shared_cache_bytes = caches.shared_cache_bytes;
    atomic_init(&resource->status, OPDOCK_OK);
    atomic_init(&resource->loop, NULL);
    resource->serves = false;
}
