/* This is a stable sort of integers on a GPU. */
#pragma once

#include "arrays.cuh"

namespace gpu {

/* Both arrays are scratch. */
struct Sorted {
    Indices keys;
    Indices order; /* where each key came from; of equal keys, the earlier comes first */
};

/* Sorts `count` keys that lie in [0, limit). It costs by count, and by the logarithm of limit. */
OpdockStatus sort(OpResource *res, Indices keys, int64_t count, int64_t limit, Sorted *sorted);

} // namespace gpu
