/* An operator refuses an id that is out of range by its position and value. This search finds the
 * first such id. */
#pragma once

#include <opdock/plugin.h>

typedef struct StrayId {
    int64_t position; /* -1 if every id is in range */
    int64_t id;
} StrayId;

/* Finds the first of `count` int32 or int64 ids that lies outside [lowest, limit). */
typedef OpdockStatus FindStrayId(OpResource *res, const void *ids, OpdockDType dtype, int64_t count,
                                 int64_t lowest, int64_t limit, StrayId *stray);

FindStrayId find_stray_id;
