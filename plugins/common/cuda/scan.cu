#include "scan.cuh"

namespace gpu {

constexpr int PER_THREAD = 4;
constexpr int64_t PER_BLOCK = int64_t{THREADS} * PER_THREAD;

/* Returns the sum of `value` over the threads before this one in its block. */
static __device__ int64_t sum_before(int64_t value) {
    __shared__ int64_t warp_sums[THREADS / WARP];
    const unsigned lane = threadIdx.x % WARP;
    int64_t sum = value;
    for (unsigned step = 1; step < WARP; step *= 2) {
        const int64_t earlier = __shfl_up_sync(ALL_LANES, sum, step);
        sum += lane >= step ? earlier : 0;
    }
    if (lane == WARP - 1) {
        warp_sums[threadIdx.x / WARP] = sum;
    }
    __syncthreads();
    for (unsigned warp = 0; warp < threadIdx.x / WARP; warp++) {
        sum += warp_sums[warp];
    }
    return sum - value;
}

/* Scans each block's numbers by themselves, and stores their total unless `totals` is null. */
static __global__ void scan_blocks(int64_t *numbers, int64_t count, int64_t *totals) {
    const int64_t first = thread_number() * PER_THREAD;
    int64_t mine[PER_THREAD];
    int64_t sum = 0;
    for (int k = 0; k < PER_THREAD; k++) {
        mine[k] = first + k < count ? numbers[first + k] : 0;
        sum += mine[k];
    }
    sum = sum_before(sum);
    for (int k = 0; k < PER_THREAD && first + k < count; k++) {
        numbers[first + k] = sum;
        sum += mine[k];
    }
    if (totals && threadIdx.x == THREADS - 1) {
        totals[blockIdx.x] = sum;
    }
}

OpdockStatus exclusive_scan(OpResource *res, int64_t *numbers, int64_t count) {
    const unsigned blocks = opdock_blocks(count, PER_BLOCK);
    if (blocks <= 1) {
        return opdock_launch(res, scan_blocks, blocks, THREADS, numbers, count, nullptr);
    }
    int64_t *totals;
    OPDOCK_TRY(scratch(res, blocks, &totals));
    OPDOCK_TRY(opdock_launch(res, scan_blocks, blocks, THREADS, numbers, count, totals));
    OPDOCK_TRY(exclusive_scan(res, totals, blocks));
    return opdock_for_each(res, count,
                           [=] __device__(int64_t i) { numbers[i] += totals[i / PER_BLOCK]; });
}

} // namespace gpu

OpdockStatus find_stray_id_cuda(OpResource *res, const void *data, OpdockDType dtype, int64_t count,
                                int64_t lowest, int64_t limit, StrayId *stray) {
    const gpu::Indices ids = {const_cast<void *>(data), dtype};
    StrayId *found;
    OPDOCK_TRY(gpu::scratch(res, 1, &found));
    /* -1 is also the largest unsigned number. */
    OPDOCK_TRY(opdock_cuda_check(res, "clearing GPU memory",
                                 cudaMemsetAsync(found, 0xFF, sizeof *found, opdock_stream(res))));
    OPDOCK_TRY(opdock_for_each(res, count, [=] __device__(int64_t i) {
        if (ids[i] < lowest || ids[i] >= limit) {
            atomicMin(reinterpret_cast<unsigned long long *>(&found->position), i);
        }
    }));
    OPDOCK_TRY(opdock_for_each(res, 1, [=] __device__(int64_t) {
        found->id = found->position < 0 ? 0 : ids[found->position];
    }));
    return opdock_read_back(res, found, stray);
}
