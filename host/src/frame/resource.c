#include "resource.h"

OpdockStatus resource_fail(Resource *resource, OpdockStatus code, const char *format, ...) {
    OpdockStatus none = OPDOCK_OK;
    if (atomic_compare_exchange_strong(&resource->status, &none, code)) {
        resource->error.code = code;
        resource->error.message[0] = '\0';
        va_list args;
        va_start(args, format);
        error_append_list(&resource->error, format, args);
        va_end(args);
    }
    return code;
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
    const char *fault = !resource->in_kernel ? "outside forward and backward"
                        : resource->loop     ? "inside parallel_for"
                        : !pthread_equal(resource->thread, pthread_self())
                            ? "from a thread other than the kernel's"
                            : NULL;
    return fault ? resource_fail(resource, OPDOCK_BAD_PLUGIN, "%s was called %s", service, fault)
                 : OPDOCK_OK;
}

void resource_init(Resource *resource, const OpResource *services) {
    resource->table = *services;
    atomic_init(&resource->status, OPDOCK_OK);
    atomic_init(&resource->loop, NULL);
    resource->in_kernel = false;
}
