/* These macros turn the formulas of an element-wise operator into one CUDA kernel. */
#ifndef OPDOCK_DETAIL_CUDA_FORMULAS_CUH
#define OPDOCK_DETAIL_CUDA_FORMULAS_CUH

#include <opdock/cuda.cuh>
#include <opdock/detail/map.h>

template <typename Element, int lanes> struct alignas(lanes * sizeof(Element)) OpdockPacket_ {
    Element at[lanes];
};

/* A thread takes 16 bytes of each array if all are aligned for that, and one value of the rest. */
template <typename Element, int sources, int targets, typename Formulas> struct OpdockCudaMap_ {
    static constexpr int whole = 16 / sizeof(Element);

    const void *from[sources];
    void *to[targets];
    int64_t packets;
    Formulas formulas; /* (target, the sources' values) */

    __device__ void operator()(int64_t i) const {
        if (i < packets) {
            write<whole>(i);
        } else {
            write<1>(i + packets * (whole - 1));
        }
    }

    /* The compiler drops the loads of a source that no formula reads. */
    template <int lanes> __device__ void write(int64_t packet) const {
        using Packet = OpdockPacket_<Element, lanes>;
        Packet read[sources];
#pragma unroll
        for (int s = 0; s < sources; s++) {
            read[s] = static_cast<const Packet *>(from[s])[packet];
        }
#pragma unroll
        for (int t = 0; t < targets; t++) {
            if (!to[t]) {
                continue;
            }
            Packet result;
#pragma unroll
            for (int lane = 0; lane < lanes; lane++) {
                OpdockAcc<Element> values[sources];
#pragma unroll
                for (int s = 0; s < sources; s++) {
                    values[s] = opdock_widen(read[s].at[lane]);
                }
                result.at[lane] = opdock_narrow<Element>(formulas(t, values));
            }
            static_cast<Packet *>(to[t])[packet] = result;
        }
    }
};

template <typename Element, int sources, int targets, typename Formulas>
static OpdockStatus opdock_launch_map_(OpResource *res, const OpdockMap_ &map, int64_t count,
                                       Formulas formulas) {
    OpdockCudaMap_<Element, sources, targets, Formulas> work = {{}, {}, 0, formulas};
    uintptr_t addresses = 0;
    for (int s = 0; s < sources; s++) {
        addresses |= reinterpret_cast<uintptr_t>(work.from[s] = map.from[s]);
    }
    for (int t = 0; t < targets; t++) {
        addresses |= reinterpret_cast<uintptr_t>(work.to[t] = map.to[t]);
    }
    work.packets = addresses % 16 ? 0 : count / work.whole;
    return opdock_for_each(res, count - work.packets * (work.whole - 1), work);
}

#define OPDOCK_BIND_VALUE_(with, name, after)                                                      \
    [[maybe_unused]] const Acc name = opdock_values_[after];

#define OPDOCK_EVALUATE_(with, formula, after) opdock_which_ == (after) ? (Acc)(formula):

/* clang-format off */
#define OPDOCK_MAP_(name, backward, bindings, values, ...)                                         \
    static OpdockStatus OPDOCK_VARIANT(name##_launch)(                                             \
        OpResource *opdock_res_, const OpdockMap_ &opdock_map_, int64_t opdock_count_) {           \
        [[maybe_unused]] const void *opdock_attrs_ = opdock_map_.attrs;                            \
        OPDOCK_UNWRAP_ bindings                                                                    \
        return opdock_launch_map_<T, OPDOCK_COUNT_ values, OPDOCK_COUNT_(__VA_ARGS__)>(            \
            opdock_res_, opdock_map_, opdock_count_,                                               \
            [=] __device__(int opdock_which_, const Acc *opdock_values_) -> Acc {                  \
                OPDOCK_EACH_(OPDOCK_BIND_VALUE_, ~, OPDOCK_UNWRAP_ values)                         \
                return OPDOCK_EACH_(OPDOCK_EVALUATE_, ~, __VA_ARGS__) 0;                           \
            });                                                                                    \
    }                                                                                              \
    OPDOCK_HOOK(name) {                                                                            \
        static const OpdockFormulas_ formulas = {nullptr, #values, OPDOCK_TEXT_(__VA_ARGS__),      \
                                                 OPDOCK_COUNT_ values, backward};                  \
        OpdockMap_ map;                                                                            \
        OPDOCK_TRY(opdock_open_map_(call, res, &formulas, &map));                                  \
        return OPDOCK_VARIANT(name##_launch)(res, map, call->outputs[0]->count);                   \
    }
/* clang-format on */

#define OPDOCK_FORWARD_MAP_(name, bindings, values, formula)                                       \
    OPDOCK_MAP_(name, false, bindings, values, formula) OPDOCK_NOTHING_

#endif
