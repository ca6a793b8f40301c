// These are the generators behind a library's get_cpu_rand_states().
//
// MXNet seeds its 1,024 generators once. Here a call's randomness must follow from its key, but to
// seed them all takes a millisecond, and a library does not say which operators draw. So a call
// seeds only as many as its operator has been seen to use, and afterwards checks which have moved.
#pragma once

#include <array>
#include <cstdint>

class RandomStates {
  public:
    static constexpr int COUNT = 1024;

    // Seeds each generator i below `count` with key + i, and returns the array for the library.
    void *seeded(uint64_t key, int count);

    // Returns one more than the highest generator that has been drawn from since seeded(), or 0.
    int count_used();

  private:
    void *generators = nullptr; // made on first use, and like their library never freed
    std::array<uint64_t, COUNT> marks = {};
};
