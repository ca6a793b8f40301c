#include "ids.h"

OpdockStatus find_stray_id(OpResource *res, const void *ids, OpdockDType dtype, int64_t count,
                           int64_t lowest, int64_t limit, StrayId *stray) {
    *stray = (StrayId){.position = -1};
    for (int64_t i = 0; i < count; i++) {
        const int64_t id = opdock_index(ids, dtype, i);
        if (id < lowest || id >= limit) {
            *stray = (StrayId){i, id};
            break;
        }
    }
    return OPDOCK_OK;
}
