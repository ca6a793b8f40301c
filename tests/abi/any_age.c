/* y = factor x, written so that it builds with an older or a newer header than today's. Whatever
 * follows its descriptor's structs, or stands in fields that the host cannot know, is junk. */
#include <string.h>

#include <opdock/abi.h>

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    MXTensor *y = call->outputs[0];
    if (x->sparse && res->share_pattern(res, y, x) != OPDOCK_OK) {
        return OPDOCK_FAILED;
    }
    double factor = *(const double *)call->attrs;
#ifdef HEADER_IS_NEWER
    if (OPDOCK_HAS(res, appended) && OPDOCK_HAS(call, appended)) {
        factor = -factor; /* it uses a new feature where the host has it */
    }
#endif
    for (int64_t i = 0; i < x->count; i++) {
        ((double *)y->data)[i] = factor * ((const double *)x->data)[i];
    }
    return OPDOCK_OK;
}

static struct {
    OpdockPluginDef plugin;
    char junk0[64];
    OpdockOpDef ops[2];
    char junk1[64];
    OpdockArgDef args[2];
    char junk2[64];
    OpdockAttrDef attrs[1];
    char junk3[64];
    OpdockKernelDef kernels[2];
    char junk4[64];
} all;

#ifdef HEADER_IS_NEWER
#define SET(element, ...)                                                                          \
    (element) = (__typeof__(element)) {                                                            \
        __VA_ARGS__, .appended = -1                                                                \
    }
#else
#define SET(element, ...)                                                                          \
    (element) = (__typeof__(element)) {                                                            \
        __VA_ARGS__                                                                                \
    }
#endif
#define LIST(field, first, n)                                                                      \
    .field = (first), .field##_count = (n), .field##_stride = sizeof *(first)

#ifndef NEEDS_MINOR
#define NEEDS_MINOR 0
#endif

const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor, const char **refusal);
const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor, const char **refusal) {
    memset(&all, 0xA5, sizeof all);
    for (int i = 0; i < 2; i++) {
        SET(all.args[i], .name = i ? "y" : "x");
        SET(all.kernels[i], .signature = i ? "csr->csr" : "dense->dense", .dtypes = "float64",
            .forward = forward);
        SET(all.ops[i], .name = i ? "second" : "first", LIST(inputs, all.args, 1),
            LIST(outputs, all.args + 1, 1), LIST(attrs, all.attrs, 1),
            LIST(kernels, all.kernels, 2));
    }
    SET(all.attrs[0], .name = "factor", .type = OPDOCK_ATTR_FLOAT, .record_size = 8,
        .field_size = 8, .default_value = "2");
    SET(all.plugin, .struct_size = sizeof all.plugin, .abi_major = OPDOCK_ABI_MAJOR,
        .abi_minor = NEEDS_MINOR, .name = "any_age", .version = "1.0.0", LIST(ops, all.ops, 2));
    return &all.plugin;
}
