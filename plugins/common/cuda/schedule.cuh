/* A pattern's rows as tasks of bounded and similar length, so that no lane waits long for another,
 * however skewed the rows. */
#ifndef OPDOCK_COMMON_CUDA_SCHEDULE_CUH
#define OPDOCK_COMMON_CUDA_SCHEDULE_CUH

#include "pattern.cuh"

namespace gpu {

/* A whole row, or a piece of a long one. Zeros are no task. */
struct alignas(16) Task {
    int64_t row;
    uint64_t span; /* its first position, a bit that is set, and 11 bits that count its entries */

    __device__ static Task of(int64_t row, int64_t begin, int64_t count) {
        return {row, static_cast<uint64_t>(begin << 12 | 1 << 11 | count)};
    }

    __device__ int64_t begin() const {
        return static_cast<int64_t>(span >> 12);
    }

    __device__ unsigned count() const {
        return span % (1 << 11);
    }
};

/* A row that was cut into `count` pieces, the tasks from number `first`. */
struct LongRow {
    int64_t row;
    int64_t first;
    int64_t count;
};

struct Schedule {
    const Task *tasks; /* one for each row, and at negative numbers, the pieces */
    const LongRow *long_rows;
    /* Unless the pattern is prepared these are upper bounds, and the spare items are zeros. */
    int64_t num_pieces;
    int64_t num_long_rows;
};

/* `owner` is the tensor that the pattern came from. If it is prepared, the first call waits for the
 * stream, and later ones cost nothing. */
OpdockStatus schedule_of(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                         Schedule *schedule);

} // namespace gpu

#endif
