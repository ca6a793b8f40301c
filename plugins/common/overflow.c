#include "overflow.h"

#include <fenv.h>
#include <stdatomic.h>

typedef struct Watch {
    OpdockLoopBody body;
    void *arg;
    atomic_bool overflowed;
} Watch;

/* Each thread has a flag of its own. Reading it is cheap and writing it is not, so it is cleared,
 * and later put back, only if earlier code left it set. */
static void watch_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    Watch *watch = arg;
    fexcept_t earlier;
    const bool was_set = fetestexcept(FE_OVERFLOW);
    if (was_set) {
        (void)fegetexceptflag(&earlier, FE_OVERFLOW);
        (void)feclearexcept(FE_OVERFLOW);
    }
    watch->body(watch->arg, begin, end, worker);
    if (fetestexcept(FE_OVERFLOW)) {
        atomic_store(&watch->overflowed, true);
    }
    if (was_set) {
        (void)fesetexceptflag(&earlier, FE_OVERFLOW);
    }
}

OpdockStatus parallel_for_watched(OpResource *res, int64_t length, int64_t grain,
                                  OpdockLoopBody body, void *arg, bool *overflowed) {
    Watch watch = {body, arg, false};
    const OpdockStatus status = res->parallel_for(res, length, grain, watch_chunk, &watch);
    *overflowed |= atomic_load(&watch.overflowed);
    return status;
}
