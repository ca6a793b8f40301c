#include "sort.h"

#include "values.h"

enum { FEW_PAIRS = 24, MOST_DIGIT_BITS = 11 };

static int bit_width(int64_t positive) {
    return 64 - __builtin_clzll(positive);
}

static void insertion_sort(Pair *pairs, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const Pair pair = pairs[i];
        int64_t place = i;
        for (; place > 0 && pairs[place - 1].key > pair.key; place--) {
            pairs[place] = pairs[place - 1];
        }
        pairs[place] = pair;
    }
}

/* Does a counting sort by `bits` bits of key - least, from bit `shift` up. */
static void sort_by_digit(const Pair *from, Pair *to, int64_t count, int64_t least, int shift,
                          int bits) {
    const int64_t mask = (1 << bits) - 1;
    int64_t next[1 << MOST_DIGIT_BITS];
    memset(next, 0, sizeof *next << bits);
    for (int64_t i = 0; i < count; i++) {
        next[(from[i].key - least) >> shift & mask]++;
    }
    for (int64_t digit = 0, total = 0; digit <= mask; digit++) {
        const int64_t found = next[digit];
        next[digit] = total;
        total += found;
    }
    for (int64_t i = 0; i < count; i++) {
        to[next[(from[i].key - least) >> shift & mask]++] = from[i];
    }
}

Pair *sort_pairs(Pair *pairs, int64_t count) {
    if (count <= FEW_PAIRS) {
        insertion_sort(pairs, count);
        return pairs;
    }
    int64_t least = pairs[0].key;
    int64_t most = least;
    bool sorted = true;
    for (int64_t i = 1; i < count; i++) {
        sorted &= pairs[i].key >= most;
        least = min64(least, pairs[i].key);
        most = max64(most, pairs[i].key);
    }
    if (sorted) {
        return pairs;
    }
    /* The digits have equal widths, and about as many values as there are pairs. */
    const int width = bit_width(most - least);
    const int64_t passes = ceil_div(width, min64(bit_width(count), MOST_DIGIT_BITS));
    const int bits = (int)ceil_div(width, passes);
    Pair *spare = pairs + count;
    for (int shift = 0; shift < width; shift += bits) {
        sort_by_digit(pairs, spare, count, least, shift, bits);
        Pair *result = spare;
        spare = pairs;
        pairs = result;
    }
    return pairs;
}
