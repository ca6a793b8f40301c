#include "reuse.h"

#include "common/values.h"

enum {
    NEAR_CACHE_BYTES = 512 << 10, /* a core's own cache */
    WINDOW = 512,                 /* consecutive entries in a sample */
    ENTRIES_PER_WINDOW = 128 * WINDOW,
    MOST_WINDOWS = 16,
    SEEN_BITS = 16,
};

/* Returns the entries in a window whose column came up before in it, and a few that only hash
 * alike. */
static int64_t repeats_in_window(const Pattern *pattern, int64_t begin) {
    uint64_t seen[(1 << SEEN_BITS) / 64] = {0};
    int64_t repeats = 0;
    for (int64_t p = begin; p < begin + WINDOW; p++) {
        const uint64_t hash = pattern_column(pattern, p) * 0x9E3779B97F4A7C15U >> (64 - SEEN_BITS);
        repeats += (int64_t)(seen[hash / 64] >> hash % 64 & 1);
        seen[hash / 64] |= (uint64_t)1 << hash % 64;
    }
    return repeats;
}

Reuse reuse_of(const Pattern *pattern, int64_t row_bytes) {
    if (pattern->nnz < (int64_t)16 * WINDOW || pattern->columns <= NEAR_CACHE_BYTES / row_bytes) {
        return REUSE_CLOSE;
    }
    const int64_t windows = min64(MOST_WINDOWS, ceil_div(pattern->nnz, ENTRIES_PER_WINDOW));
    int64_t repeats = 0;
    for (int64_t i = 0; i < windows; i++) {
        repeats += repeats_in_window(pattern, pattern->nnz / (2 * windows) * (2 * i + 1));
    }
    const int64_t percent = 100 * repeats / (windows * WINDOW);
    return percent >= 50 ? REUSE_CLOSE : percent >= 3 ? REUSE_SKEWED : REUSE_EVEN;
}

int64_t prefetch_distance(Reuse reuse, int64_t row_bytes) {
    return reuse == REUSE_CLOSE ? 0 : row_bytes <= CACHE_LINE ? 40 : row_bytes <= 512 ? 24 : 12;
}
