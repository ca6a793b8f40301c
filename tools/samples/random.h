/* The generator is SplitMix64, so a seed names the same calls on every machine. */
#pragma once

#include "io/io.h"

typedef struct Random {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

/* Returns one of many unrelated sequences for a seed. */
static inline Random random_stream(uint64_t seed, int64_t stream) {
    Random mixer = {seed};
    mixer.state = random_bits(&mixer) ^ (uint64_t)stream;
    return (Random){random_bits(&mixer)};
}

static inline int64_t random_below(Random *random, int64_t limit) {
    return (int64_t)(random_bits(random) % (uint64_t)limit);
}

/* Both ends are included. */
static inline int64_t random_between(Random *random, int64_t low, int64_t high) {
    return low + random_below(random, high - low + 1);
}

static inline bool random_one_in(Random *random, int64_t odds) {
    return random_below(random, odds) == 0;
}

/* Returns a number in [0, 1). */
static inline double random_unit(Random *random) {
    return (double)(random_bits(random) >> 11) * 0x1p-53;
}

#define RANDOM_PICK(random, array) ((array)[random_below(random, COUNT_OF(array))])
