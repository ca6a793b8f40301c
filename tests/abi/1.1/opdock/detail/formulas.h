/* These macros turn the formulas of an element-wise operator into loops for the CPU, which work
 * on a line of the cache at a time. */
#ifndef OPDOCK_DETAIL_FORMULAS_H
#define OPDOCK_DETAIL_FORMULAS_H

#include <opdock/detail/map.h>

enum {
    OPDOCK_MAP_GRAIN_ = 1 << 15,
    OPDOCK_LINE_BYTES_ = 64,
    OPDOCK_AHEAD_BYTES_ = 2560,
};

/* Runs less than a line in copies. Their spare places repeat a value, for which the formulas are
 * defined. */
static inline void opdock_map_tail_(const OpdockMap_ *map, int64_t begin, int64_t end) {
    char lines[2][OPDOCK_MOST_SOURCES_][OPDOCK_LINE_BYTES_] __attribute__((aligned(64)));
    const size_t start = (size_t)(begin * map->item_bytes);
    const size_t bytes = (size_t)((end - begin) * map->item_bytes);
    OpdockMap_ copy = *map;
    for (int s = 0; s < map->formulas->sources; s++) {
        copy.from[s] = memcpy(lines[0][s], (const char *)map->from[s] + start, bytes);
        for (size_t done = bytes; done < OPDOCK_LINE_BYTES_; done *= 2) {
            const size_t left = OPDOCK_LINE_BYTES_ - done;
            memcpy(lines[0][s] + done, lines[0][s], left < done ? left : done);
        }
    }
    for (int t = 0; t < map->targets; t++) {
        copy.to[t] = map->to[t] ? lines[1][t] : NULL;
    }
    map->formulas->run(&copy, 0, 1);
    for (int t = 0; t < map->targets; t++) {
        if (map->to[t]) {
            memcpy((char *)map->to[t] + start, lines[1][t], bytes);
        }
    }
}

static inline void opdock_map_chunk_(void *arg, int64_t begin, int64_t end,
                                     int32_t worker OPDOCK_UNUSED_) {
    const OpdockMap_ *map = (const OpdockMap_ *)arg;
    const int64_t whole = end - (end - begin) % (OPDOCK_LINE_BYTES_ / map->item_bytes);
    map->formulas->run(map, begin, whole);
    if (whole < end) {
        opdock_map_tail_(map, whole, end);
    }
}

static __attribute__((noinline, unused)) OpdockStatus
opdock_run_map_(const OpdockCall *call, OpResource *res, const OpdockFormulas_ *formulas) {
    OpdockMap_ map;
    OPDOCK_TRY(opdock_open_map_(call, res, formulas, &map));
    const int64_t count = call->outputs[0]->count;
    if (count > OPDOCK_MAP_GRAIN_) {
        return res->parallel_for(res, count, OPDOCK_MAP_GRAIN_, opdock_map_chunk_, &map);
    }
    opdock_map_chunk_(&map, 0, count, 0);
    return OPDOCK_OK;
}

#define OPDOCK_BIND_VALUE_(with, name, after)                                                      \
    const Acc name OPDOCK_UNUSED_ = opdock_from_[after][opdock_i_];

/* A choice is vectorised only while it is in a loop. gcc may unroll the few vectors afterwards. */
#ifdef __clang__
#define OPDOCK_KEEP_LOOP_ _Pragma("clang loop unroll(disable)")
#else
#define OPDOCK_KEEP_LOOP_ _Pragma("GCC unroll 4")
#endif

#define OPDOCK_EVALUATE_(bindings, formula, after)                                                 \
    if (opdock_which_ == (after)) {                                                                \
        OPDOCK_KEEP_LOOP_ for (int opdock_i_ = 0; opdock_i_ < opdock_count_; opdock_i_++) {        \
            OPDOCK_UNWRAP_ bindings opdock_to_[opdock_i_] = (Acc)(formula);                        \
        }                                                                                          \
    }

/* A line of each source is widened, computed on and narrowed at a time. So the values stay in
 * registers, and memory never waits for a batch of arithmetic. */
#define OPDOCK_READ_LINE_(with, name, after)                                                       \
    opdock_from_[after] = OPDOCK_VARIANT(opdock_read_line)(opdock_map_.from[after], opdock_at_,    \
                                                           opdock_lines_[after]);
#define OPDOCK_WRITE_LINE_(formulas, formula, after)                                               \
    if (opdock_map_.to[after]) {                                                                   \
        Acc opdock_line_[OPDOCK_LINE_] __attribute__((aligned(64)));                               \
        formulas(after, opdock_map_.attrs, opdock_from_, opdock_line_, OPDOCK_LINE_);              \
        OPDOCK_VARIANT(opdock_write_line)(opdock_map_.to[after], opdock_at_, opdock_line_);        \
    }

/* clang-format off */
#define OPDOCK_MAP_(name, backward, attrs, values, ...)                                            \
    OPDOCK_ALWAYS_ void OPDOCK_VARIANT(name##_formulas)(                                           \
        int opdock_which_, const void *opdock_attrs_ OPDOCK_UNUSED_,                               \
        const Acc *const *opdock_from_, Acc *opdock_to_, int opdock_count_) {                      \
        OPDOCK_UNWRAP_ attrs                                                                       \
        OPDOCK_EACH_(OPDOCK_EVALUATE_,                                                             \
                     (OPDOCK_EACH_(OPDOCK_BIND_VALUE_, ~, OPDOCK_UNWRAP_ values)), __VA_ARGS__)    \
    }                                                                                              \
    static void OPDOCK_VARIANT(name##_lines)(const OpdockMap_ *opdock_given_, int64_t opdock_at_,  \
                                             int64_t opdock_stop_) {                               \
        const OpdockMap_ opdock_map_ = *opdock_given_; /* which no store can change */             \
        for (; opdock_at_ < opdock_stop_; opdock_at_ += OPDOCK_LINE_) {                            \
            Acc opdock_lines_[OPDOCK_COUNT_ values][OPDOCK_LINE_] __attribute__((aligned(64)));    \
            const Acc *opdock_from_[OPDOCK_COUNT_ values];                                         \
            OPDOCK_EACH_(OPDOCK_READ_LINE_, ~, OPDOCK_UNWRAP_ values)                              \
            OPDOCK_EACH_(OPDOCK_WRITE_LINE_, OPDOCK_VARIANT(name##_formulas), __VA_ARGS__)         \
        }                                                                                          \
    }                                                                                              \
    OPDOCK_HOOK(name) {                                                                            \
        static const OpdockFormulas_ formulas = {OPDOCK_VARIANT(name##_lines), #values,            \
                                                 OPDOCK_TEXT_(__VA_ARGS__), OPDOCK_COUNT_ values,  \
                                                 backward};                                        \
        return opdock_run_map_(call, res, &formulas);                                              \
    }
/* clang-format on */

/* Returns the dtype of a forward call on the CPU's single values, such as a loss, or else 0. */
OPDOCK_ALWAYS_ uint64_t opdock_single_dtype_(const OpdockCall *call, uint32_t inputs) {
    if ((call->num_inputs | (uint64_t)call->num_outputs << 32) != (inputs | UINT64_C(1) << 32) ||
        call->outputs[0]->count != 1 || call->outputs[0]->device_type == OPDOCK_CUDA) {
        return 0;
    }
    const uint64_t dtype = opdock_dense_dtype_(call->outputs[0]);
    _Pragma("GCC unroll 16") for (uint32_t i = 0; i < inputs; i++) {
        const MXTensor *input = call->inputs[i];
        if (!input || input->count != 1 || opdock_dense_dtype_(input) != dtype) {
            return 0;
        }
    }
    return dtype;
}

/* Single values need no loop and no vectors, so the hook runs the baseline's formula itself. */
#define OPDOCK_FORWARD_MAP_(name, bindings, values, formula)                                       \
    OPDOCK_MAP_(name##_many, false, bindings, values, formula)                                     \
    OPDOCK_IF_ONCE_(OPDOCK_DECLARE_HOOK_)(name);                                                   \
    OPDOCK_ALWAYS_ void OPDOCK_VARIANT(name##_single)(const OpdockCall *call) {                    \
        Acc lines[OPDOCK_COUNT_ values], result = 0;                                               \
        const Acc *from[OPDOCK_COUNT_ values];                                                     \
        OPDOCK_VARIANT(opdock_read_singles)(call, OPDOCK_COUNT_ values, lines, from);              \
        OPDOCK_VARIANT(name##_many_formulas)(0, call->attrs, from, &result, 1);                    \
        *(T *)call->outputs[0]->data = opdock_narrow(result);                                      \
    }                                                                                              \
    OPDOCK_IF_LAST_(OPDOCK_DEFINE_FORWARD_)(name, OPDOCK_COUNT_ values)

#define OPDOCK_RUN_SINGLE_(stem, name, after)                                                      \
    case OPDOCK_COLUMN_(OPDOCK_CODE_, name):                                                       \
        stem##name##_baseline(call);                                                               \
        return OPDOCK_OK;
#define OPDOCK_DEFINE_FORWARD_(name, inputs)                                                       \
    static OpdockStatus name(const OpdockCall *call, OpResource *res) {                            \
        switch (opdock_single_dtype_(call, inputs)) {                                              \
            OPDOCK_EACH_(OPDOCK_RUN_SINGLE_, name##_single_, OPDOCK_BUILT_)                        \
        default:                                                                                   \
            return name##_many(call, res);                                                         \
        }                                                                                          \
    }                                                                                              \
    OPDOCK_NOTHING_

#endif
