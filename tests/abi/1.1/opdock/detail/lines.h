/* These are one variant's loads and stores around the formulas of formulas.h. */

#if OPDOCK_ONCE
#define OPDOCK_LINE_ ((int)(OPDOCK_LINE_BYTES_ / sizeof(T)))
#endif

/* Converting slows a loop too much for the processor to fetch far enough ahead by itself. */
OPDOCK_ALWAYS_ void OPDOCK_VARIANT(opdock_fetch_ahead)(const T *line) {
    if (sizeof(T) != sizeof(Acc)) {
        __builtin_prefetch((const void *)((uintptr_t)line + OPDOCK_AHEAD_BYTES_));
    }
}

/* Returns a line of a source as Acc, which it widens into `line` if need be. */
OPDOCK_ALWAYS_ const Acc *OPDOCK_VARIANT(opdock_read_line)(const void *source, int64_t at,
                                                           Acc *line) {
    const T *from = (const T *)source + at;
    OPDOCK_VARIANT(opdock_fetch_ahead)(from);
    if (sizeof(T) == sizeof(Acc)) {
        return (const Acc *)source + at;
    }
    _Pragma("GCC unroll 4") for (int i = 0; i < OPDOCK_LINE_; i += LANES) {
        opdock_store(line + i, opdock_load(from + i, LANES), LANES);
    }
#ifdef __clang__ /* Knowing the first value, it would compute that apart, and misalign the rest.   \
                  */
    __asm__("" : "+m"(*(Acc(*)[OPDOCK_LINE_])line));
#endif
    return line;
}

OPDOCK_ALWAYS_ void OPDOCK_VARIANT(opdock_write_line)(void *target, int64_t at, const Acc *line) {
    T *to = (T *)target + at;
    OPDOCK_VARIANT(opdock_fetch_ahead)(to);
    _Pragma("GCC unroll 4") for (int i = 0; i < OPDOCK_LINE_; i += LANES) {
        opdock_store(to + i, opdock_load(line + i, LANES), LANES);
    }
}

OPDOCK_ALWAYS_ void OPDOCK_VARIANT(opdock_read_singles)(const OpdockCall *call, int sources,
                                                        Acc *values, const Acc **from) {
    _Pragma("GCC unroll 16") for (int i = 0; i < sources; i++) {
        values[i] = opdock_widen(*(const T *)call->inputs[sources - 1 - i]->data);
        from[i] = &values[i];
    }
}
