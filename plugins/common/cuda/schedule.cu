#include "schedule.cuh"

namespace gpu {

struct Counts {
    unsigned long long pieces;
    unsigned long long long_rows;
};

/* One block of memory. The pieces are laid downwards from `rows`, so that the tasks have no gap. */
struct Layout {
    Task *rows;
    LongRow *long_rows;
    Counts *counts;
};

/* Cuts a row into pieces of nearly equal length. Which numbers they get changes no result. */
static __device__ void cut(Layout to, int64_t row, int64_t begin, int64_t length, int longest) {
    const int64_t count = (length - 1) / longest + 1;
    const int64_t each = (length - 1) / count + 1;
    const auto first = -count - static_cast<int64_t>(atomicAdd(&to.counts->pieces, count));
    to.long_rows[atomicAdd(&to.counts->long_rows, 1)] = {row, first, count};
    for (int64_t i = 0; i < count; i++) {
        to.rows[first + i] =
            Task::of(row, begin + i * each, i + 1 < count ? each : length - i * each);
    }
}

/* A block sorts its rows by length. A wider sort would part neighbours, which tend to read the same
 * memory. */
static __global__ void write_tasks(Pattern pattern, int longest, Layout to) {
    __shared__ unsigned keys[THREADS];
    const int64_t row = thread_number();
    Task task = {};
    if (row < pattern.rows) {
        const int64_t begin = pattern.indptr[row];
        const int64_t length = pattern.indptr[row + 1] - begin;
        if (length > longest) {
            cut(to, row, begin, length, longest);
        } else {
            task = Task::of(row, begin, length);
        }
    }
    const unsigned key = task.count();
    keys[threadIdx.x] = key;
    __syncthreads();
    unsigned rank = 0;
    for (unsigned i = 0; i < THREADS; i++) {
        rank += keys[i] > key || (keys[i] == key && i < threadIdx.x);
    }
    if (row < pattern.rows) {
        to.rows[row - threadIdx.x + rank] = task;
    }
}

OpdockStatus schedule_of(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                         Schedule *schedule) {
    const int longest = 128;
    const int64_t most_long_rows = pattern.nnz / (longest + 1);
    const int64_t most_pieces = pattern.nnz / longest + most_long_rows;
    const int64_t bytes = (most_pieces + pattern.rows) * sizeof(Task) +
                          most_long_rows * sizeof(LongRow) + sizeof(Counts);
    const auto lay_out = [&](void *block) {
        Task *rows = static_cast<Task *>(block) + most_pieces;
        auto *long_rows = reinterpret_cast<LongRow *>(rows + pattern.rows);
        return Layout{rows, long_rows, reinterpret_cast<Counts *>(long_rows + most_long_rows)};
    };
    const auto fill = [&](void *block) {
        OPDOCK_TRY(zero_bytes(res, block, bytes));
        return opdock_launch(res, write_tasks, opdock_blocks(pattern.rows, THREADS), THREADS,
                             pattern, longest, lay_out(block));
    };
    const uint64_t tag = pattern.lineage | SCHEDULE;
    void *block;
    if (pattern.lineage) {
        block = cached(res, owner, tag, OPDOCK_CUDA, bytes, 1, fill);
        OPDOCK_TRY(block ? OPDOCK_OK : OPDOCK_FAILED);
    } else {
        block = res->alloc_gpu(res, bytes, 1);
        OPDOCK_TRY(block ? fill(block) : OPDOCK_NO_MEMORY);
    }
    const Layout layout = lay_out(block);
    *schedule = {layout.rows, layout.long_rows, most_pieces, most_long_rows};
    if (most_long_rows > 0 && pattern.lineage && owner->sparse->flags & OPDOCK_PATTERN_PREPARED) {
        const auto *counts = static_cast<const Counts *>(
            cached(res, owner, tag, OPDOCK_CPU, 1, sizeof(Counts), [&](void *to) {
                return opdock_read_back(res, layout.counts, static_cast<Counts *>(to));
            }));
        OPDOCK_TRY(counts ? OPDOCK_OK : OPDOCK_FAILED);
        schedule->num_pieces = static_cast<int64_t>(counts->pieces);
        schedule->num_long_rows = static_cast<int64_t>(counts->long_rows);
    }
    return OPDOCK_OK;
}

} // namespace gpu
