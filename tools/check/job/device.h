/* The device whose kernels are checked. */
#ifndef OPDOCK_CHECK_DEVICE_H
#define OPDOCK_CHECK_DEVICE_H

#include <stdbool.h>

#include <opdock/host.h>

typedef struct Device {
    OpdockDeviceType type;
    int32_t id;
} Device;

/* Set before the first job starts. Only jobs may use a GPU, since CUDA does not survive a fork. */
extern Device checked_device;

static inline bool runs_on(const OpdockOpDef *op, OpdockDeviceType device_type) {
    bool found = false;
    for (uint32_t k = 0; k < op->kernels_count; k++) {
        found |= OPDOCK_AT(op, kernels, k)->device_type == device_type;
    }
    return found;
}

#endif
