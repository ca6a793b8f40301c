/* The bridge to XLA has a handler for each platform, which makes the flat call. */
#include "bridge.h"

#include <fenv.h>
#include <stdatomic.h>

#include "call.h"
#include "flat/bridging.h"

static _Atomic(Flat *) attached;

/* XLA asks this when the handler is registered, and may pass no table of functions then. */
static bool answer_query(const XlaFrame *frame) {
    if (!frame->extension_start || frame->extension_start->type != XLA_EXTENSION_METADATA) {
        return false;
    }
    XlaMetadata *metadata = ((XlaMetadataExtension *)frame->extension_start)->metadata;
    metadata->api_version = (XlaVersion){
        .struct_size = sizeof(XlaVersion), .major_version = XLA_MAJOR, .minor_version = XLA_MINOR};
    /* Without the trait that allows it, XLA records no call in a command buffer, which is a CUDA
     * graph. A call must see the contents of its index arrays each time. */
    metadata->traits = 0;
    return true;
}

static XlaError *report(const XlaFrame *frame, OpdockStatus status, const char *message) {
    const FlatMessage text = flat_as_utf8(message);
    XlaErrorArgs args = {.struct_size = sizeof args, .message = text.bytes, .errc = XLA_UNKNOWN};
    if (status == OPDOCK_INVALID) {
        args.errc = XLA_INVALID_ARGUMENT;
    } else if (status == OPDOCK_NOT_FOUND) {
        args.errc = XLA_NOT_FOUND;
    } else if (status == OPDOCK_NO_MEMORY) {
        args.errc = XLA_RESOURCE_EXHAUSTED;
    } else if (status == OPDOCK_UNSUPPORTED) {
        args.errc = XLA_UNIMPLEMENTED;
    }
    return frame->api->create_error(&args);
}

/* XLA's threads flush subnormal numbers to zero, which a kernel does under no other caller. */
static XlaError *serve(const XlaFrame *frame, Place place) {
    femode_t mode;
    (void)fegetmode(&mode);
    (void)fesetmode(FE_DFL_MODE);
    OpdockError error;
    const OpdockStatus status = call_run(attached, frame, place, &error);
    (void)fesetmode(&mode);
    return status == OPDOCK_OK ? NULL : report(frame, status, error.message);
}

static XlaError *handle_on_cpu(XlaFrame *frame) {
    return answer_query(frame) ? NULL : serve(frame, (Place){.device_type = OPDOCK_CPU});
}

static XlaError *handle_on_cuda(XlaFrame *frame) {
    if (answer_query(frame)) {
        return NULL;
    }
    if (frame->api->struct_size < sizeof(XlaApi)) {
        return report(frame, OPDOCK_UNSUPPORTED, "opdock needs a later jaxlib on a GPU");
    }
    XlaStreamArgs stream = {.struct_size = sizeof stream, .ctx = frame->ctx};
    XlaDeviceArgs device = {.struct_size = sizeof device, .ctx = frame->ctx};
    XlaError *failure = frame->api->get_stream(&stream) ?: frame->api->get_device(&device);
    return failure ?: serve(frame, (Place){OPDOCK_CUDA, device.device_ordinal, stream.stream});
}

void opdock_xla_attach(Flat *flat, XlaHandler **on_cpu, XlaHandler **on_cuda) {
    attached = flat;
    *on_cpu = handle_on_cpu;
    *on_cuda = handle_on_cuda;
}
