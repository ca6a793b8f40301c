/* With -DHELPER, a library. Otherwise a plugin that needs one beside it, if it has -DLINKS, or
 * opens one there at each call, if it has -DOPENS. Its result is 100 VERSION + 10 HELPER + its
 * calls. */
#include <dlfcn.h>

#include <opdock/plugin.h>

OPDOCK_EXPORT int helper(void);

#ifdef HELPER

int helper(void) {
    return HELPER;
}

#else

#ifndef VERSION
#define VERSION 1
#endif

static int count = 100 * VERSION; /* a variable whose page comes from the file */

static OpdockStatus count_calls(const OpdockCall *call, OpResource *res) {
    int helped = 0;
#if defined LINKS
    helped = helper();
#elif defined OPENS
    void *library = dlopen("$ORIGIN/" OPENS, RTLD_NOW);
    if (!library) {
        return res->fail(res, OPDOCK_NOT_FOUND, dlerror());
    }
    helped = ((int (*)(void))dlsym(library, "helper"))();
    (void)dlclose(library);
#elif defined _OPENMP
#pragma omp parallel num_threads(2) reduction(+ : helped)
    helped++;
#endif
    opdock_set_value(call->outputs[0], 0, ++count + 10 * helped);
    return OPDOCK_OK;
}

static const OpdockArgDef outputs[] = {{.name = "count"}};
static const OpdockKernelDef kernels[] = {{.signature = "->dense", .forward = count_calls}};
static const OpdockOpDef ops[] = {
    {.name = "count", OPDOCK_LIST(outputs, outputs), OPDOCK_LIST(kernels, kernels)}};

OPDOCK_PLUGIN("neighbour", "1.0.0", "Counts its calls.", ops)

#endif
