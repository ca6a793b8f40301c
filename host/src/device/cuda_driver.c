#include "cuda_driver.h"

#include <dlfcn.h>
#include <stdio.h>

static OpdockStatus refuse(OpdockError *error, OpdockStatus code, const char *complaint,
                           const char *cause) {
    if (error) {
        error->code = code;
        (void)snprintf(error->message, sizeof error->message, "%s: %s", complaint, cause);
    }
    return code;
}

OpdockStatus cuda_driver_check(const CudaDriver *driver, const char *what, CudaResult result,
                               OpdockError *error) {
    if (result == CUDA_OK) {
        return OPDOCK_OK;
    }
    const char *text = NULL;
    (void)driver->cuGetErrorString(result, &text);
    char cause[256];
    (void)snprintf(cause, sizeof cause, "%s (CUDA error %u)%s", text ?: "unknown error", result,
                   result == CUDA_NOT_INITIALIZED
                       ? "; CUDA does not work in a process forked after its first use"
                       : "");
    return refuse(error, result == CUDA_OUT_OF_MEMORY ? OPDOCK_NO_MEMORY : OPDOCK_DEVICE_ERROR,
                  what, cause);
}

OpdockStatus cuda_driver_check_device(const CudaDriver *driver, int32_t id, OpdockError *error) {
    char complaint[64];
    char cause[64];
    (void)snprintf(complaint, sizeof complaint, "there is no GPU number %d", id);
    (void)snprintf(cause, sizeof cause, "the last is cuda:%d", driver->num_devices - 1);
    return id >= 0 && id < driver->num_devices
               ? OPDOCK_OK
               : refuse(error, OPDOCK_DEVICE_ERROR, complaint, cause);
}

static const struct {
    const char *symbol;
    size_t offset;
} functions[] = {
#define ROW(name, suffix, parameters) {#name #suffix, offsetof(CudaDriver, name)},
    CUDA_FUNCTIONS(ROW)};

OpdockStatus cuda_driver_open(CudaDriver *driver, OpdockError *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return refuse(error, OPDOCK_DEVICE_ERROR,
                      "there is no CUDA driver; install NVIDIA's, or use the CPU", dlerror());
    }
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void **field = (void **)((char *)driver + functions[i].offset);
        *field = dlsym(library, functions[i].symbol);
        if (!*field) {
            return refuse(error, OPDOCK_DEVICE_ERROR,
                          "the CUDA driver is too old; opdock needs one for CUDA 11.2 or later",
                          dlerror());
        }
    }
    const CudaResult result = driver->cuInit(0) ?: driver->cuDeviceGetCount(&driver->num_devices);
    return cuda_driver_check(
        driver, result == CUDA_NO_DEVICE ? "there is no CUDA device" : "CUDA did not start", result,
        error);
}
