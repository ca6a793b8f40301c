/* An adapter for one foreign library, which is this file itself. */
#include <dlfcn.h>

#include <opdock/plugin.h>

OPDOCK_EXPORT OpdockStatus opdock_adapter(void *library, OpResource *res,
                                          const OpdockPluginDef **def);

OpdockStatus opdock_adapter(void *library, OpResource *res, const OpdockPluginDef **def) {
    static const OpdockPluginDef foreign = {.struct_size = sizeof foreign,
                                            .abi_major = OPDOCK_ABI_MAJOR,
                                            .name = "foreign",
                                            .version = "1.0.0"};
    const OpdockAdapterEntry entry = (OpdockAdapterEntry)dlsym(library, "opdock_adapter");
    *def = entry == opdock_adapter ? &foreign : NULL;
    return OPDOCK_OK;
}
