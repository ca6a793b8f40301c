/* A plugin for the loader's tests. Macros choose its version and what is wrong with it. */
#include <fenv.h>

#include <opdock/plugin.h>

#ifndef VERSION
#define VERSION 1
#endif
#ifndef MAJOR
#define MAJOR OPDOCK_ABI_MAJOR
#endif
#ifndef MINOR
#define MINOR 0
#endif

#ifdef MISSING
void MISSING(void);
#endif

static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
#ifdef MISSING
    MISSING();
#endif
    opdock_set_value(call->outputs[0], 0, VERSION);
    return OPDOCK_OK;
}

static const OpdockArgDef outputs[] = {{.name = "version"}};
static const OpdockKernelDef kernels[] = {{.signature = "->dense", .forward = forward}};
static const OpdockOpDef ops[] = {
    {.name = "version", OPDOCK_LIST(outputs, outputs), OPDOCK_LIST(kernels, kernels)}};

/* As a library built with -ffast-math does. */
__attribute__((constructor)) static void change_the_mode(void) {
    (void)fesetround(FE_UPWARD);
}

const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor, const char **refusal) {
    static const OpdockPluginDef def = {.struct_size = sizeof def,
                                        .abi_major = MAJOR,
                                        .abi_minor = MINOR,
                                        .name = "fixture",
                                        .version = "1.0.0-rc.1+build",
                                        OPDOCK_LIST(ops, ops)};
    *refusal = "it needs a licence";
    return VERSION ? &def : NULL;
}
