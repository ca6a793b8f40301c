/* This radix sort takes the lowest digit first. For each digit, every warp counts the digits in its
 * stretch of the keys; a scan turns the counts into places; and the warps move their keys there, in
 * order. */
#include "sort.cuh"

#include "scan.cuh"

namespace gpu {

constexpr int DIGIT_BITS = 8;
constexpr unsigned DIGITS = 1 << DIGIT_BITS;
constexpr int64_t STRETCH = 512;

/* Each block is one warp. `places` has a row for each digit and a column for each block. If `to`
 * has no arrays this writes the counts there, else it reads the places. */
static __global__ void radix_pass(Sorted from, Sorted to, int64_t count, int shift,
                                  int64_t *places) {
    __shared__ int64_t next[DIGITS + 1]; /* the last is for lanes past the end */
    const unsigned lane = threadIdx.x;
    const bool moving = to.keys.data != nullptr;
    for (int64_t digit = lane; digit <= DIGITS; digit += WARP) {
        next[digit] = moving && digit < DIGITS ? places[digit * gridDim.x + blockIdx.x] : 0;
    }
    __syncwarp();
    const int64_t first = blockIdx.x * STRETCH;
#pragma unroll 1
    for (int64_t base = first; base < first + STRETCH && base < count; base += WARP) {
        const int64_t i = base + lane;
        const int64_t key = i < count ? from.keys[i] : 0;
        const unsigned digit = i < count ? (key >> shift) & (DIGITS - 1) : DIGITS;
        const unsigned alike = __match_any_sync(ALL_LANES, digit);
        const int64_t place = next[digit] + __popc(alike & ((1U << lane) - 1));
        __syncwarp();
        if (alike >> lane == 1) { /* the last lane with this digit */
            next[digit] = place + 1;
        }
        __syncwarp();
        if (moving && i < count) {
            to.keys.set(place, key);
            to.order.set(place, from.order[i]);
        }
    }
    for (int64_t digit = lane; !moving && digit < DIGITS; digit += WARP) {
        places[digit * gridDim.x + blockIdx.x] = next[digit];
    }
}

OpdockStatus sort(OpResource *res, Indices keys, int64_t count, int64_t limit, Sorted *sorted) {
    const OpdockDType dtype = count > INT32_MAX || limit > INT32_MAX ? OPDOCK_INT64 : OPDOCK_INT32;
    const int64_t bytes = count * OPDOCK_DTYPE_BYTES(dtype);
    const unsigned blocks = opdock_blocks(count, STRETCH);
    char *room;
    int64_t *places;
    OPDOCK_TRY(scratch(res, 4 * bytes, &room));
    OPDOCK_TRY(scratch(res, int64_t{DIGITS} * blocks, &places));
    *sorted = {keys, {}};
    for (int shift = 0; shift < 64 && (limit - 1) >> shift > 0; shift += DIGIT_BITS) {
        char *half = room + 2 * bytes * (shift / DIGIT_BITS % 2);
        const Sorted to = {{half, dtype}, {half + bytes, dtype}};
        OPDOCK_TRY(opdock_launch(res, radix_pass, blocks, WARP, *sorted, {}, count, shift, places));
        OPDOCK_TRY(exclusive_scan(res, places, int64_t{DIGITS} * blocks));
        OPDOCK_TRY(opdock_launch(res, radix_pass, blocks, WARP, *sorted, to, count, shift, places));
        *sorted = to;
    }
    return OPDOCK_OK;
}

} // namespace gpu
