#include "random_states.h"

#include <cstring>
#include <random>

using Generator = std::mt19937;

// The mark changes with every draw. A Mersenne Twister is its words and then its position among
// them. A draw moves the position, and whenever that starts over, the words are rewritten.
static uint64_t mark_of(const Generator &generator) {
    uint64_t first_word = 0;
    uint64_t position = 0;
    const char *bytes = reinterpret_cast<const char *>(&generator);
    memcpy(&first_word, bytes, sizeof first_word);
    memcpy(&position, bytes + sizeof generator - sizeof position, sizeof position);
    return first_word ^ position << 32;
}

void *RandomStates::seeded(uint64_t key, int count) {
    if (!generators) {
        generators = new Generator[COUNT];
        count = COUNT;
    }
    Generator *all = static_cast<Generator *>(generators);
    for (int i = 0; i < count; i++) {
        all[i].seed(static_cast<uint32_t>(key + i));
        marks[i] = mark_of(all[i]);
    }
    return all;
}

int RandomStates::count_used() {
    const Generator *all = static_cast<const Generator *>(generators);
    int used = 0;
    for (int i = 0; i < COUNT; i++) {
        const uint64_t mark = mark_of(all[i]);
        if (mark != marks[i]) {
            marks[i] = mark;
            used = i + 1;
        }
    }
    return used;
}
