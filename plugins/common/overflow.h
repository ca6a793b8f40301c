/* A sum can overflow on the way to a result that fits. The processor notes each overflow in a flag,
 * so a kernel finds out without reading its results, and only then looks for those to take again.
 */
#pragma once

#include <math.h>

#include "reals.h"

/* Calls parallel_for(), and sets *overflowed if any arithmetic in `body` overflows. */
OpdockStatus parallel_for_watched(OpResource *res, int64_t length, int64_t grain,
                                  OpdockLoopBody body, void *arg, bool *overflowed);

/* Replaces a result that was not finite, given its sum with each term times SHRINK. A NaN changes
 * nothing, so that the result's bits do not depend on whether anything else overflowed. */
static inline void mend_result(void *results, OpdockDType dtype, int64_t i, double shrunk) {
    if (!isnan(shrunk)) {
        set_real(results, dtype, i, shrunk / SHRINK);
    }
}
