/* The host's services, whose failures are exceptions. This is a part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_SERVICES_HPP
#define OPDOCK_CXX_SERVICES_HPP

#include <opdock/cxx/views.hpp>

namespace opdock {
namespace detail {

/* This unwinds a kernel whose call a service has already failed. It is no std::exception, so that
 * a kernel that catches those does not go on. */
struct Failed {
    OpdockStatus status;
};

inline void require(OpdockStatus status) {
    if (status != OPDOCK_OK) {
        throw Failed{status};
    }
}

/* Fails the call with the exception that is being handled. */
__attribute__((cold, noinline)) inline OpdockStatus fail_with_exception(OpResource *res) noexcept {
    return opdock_catch(res, [res]() -> OpdockStatus {
        try {
            throw;
        } catch (const Failed &failed) {
            return failed.status;
        } catch (const std::invalid_argument &mistake) {
            return res->fail(res, OPDOCK_INVALID, mistake.what());
        }
    });
}

/* Loops are compiled for the baseline and for this. */
constexpr OpdockIsa best_isa = OPDOCK_ISA_AVX2;

template <class Body> struct Loop {
    OpResource *res;
    const Body &body;

    __attribute__((always_inline)) void run(int64_t begin, int64_t end, int32_t worker) const {
        try {
            /* A local copy's captures alias nothing that the loop writes, so they stay in
             * registers. */
            const std::conditional_t<std::is_trivially_copyable_v<Body> && sizeof(Body) <= 1024 &&
                                         std::is_copy_constructible_v<Body>,
                                     Body, const Body &>
                local = body;
            if constexpr (std::is_invocable_v<const Body &, int64_t>) {
                for (int64_t i = begin; i < end; i++) {
                    local(i);
                }
            } else if constexpr (std::is_invocable_v<const Body &, int64_t, int64_t>) {
                local(begin, end);
            } else {
                local(begin, end, worker);
            }
        } catch (...) {
            (void)fail_with_exception(res);
        }
    }

    /* Each of the next two inlines the body and what it calls, and so compiles them for one target.
     * Without FMA, the second rounds as the first does. At -O2, gcc vectorises few loops unasked.
     */
#ifdef __clang__
#define OPDOCK_FLATTENED_ __attribute__((flatten))
#else
#define OPDOCK_FLATTENED_                                                                          \
    __attribute__((flatten, optimize("tree-vectorize", "vect-cost-model=dynamic")))
#endif

    OPDOCK_FLATTENED_ static void baseline(void *loop, int64_t begin, int64_t end, int32_t worker) {
        static_cast<const Loop *>(loop)->run(begin, end, worker);
    }

#ifdef __x86_64__
    __attribute__((target("avx2"))) OPDOCK_FLATTENED_ static void
    avx2(void *loop, int64_t begin, int64_t end, int32_t worker) {
        static_cast<const Loop *>(loop)->run(begin, end, worker);
    }
#endif
#undef OPDOCK_FLATTENED_

    static OpdockLoopBody compiled_for([[maybe_unused]] OpdockIsa isa) {
#ifdef __x86_64__
        return isa >= best_isa ? avx2 : baseline;
#else
        return baseline;
#endif
    }
};

/* Only the SDK makes a Host, so this can grow. */
struct Services {
    const OpdockCall *call;
    OpResource *res;
    bool random; /* the declaration has that clause */
};

} // namespace detail

/* A function that needs the host's services takes this as its first parameter. */
class Host {
  public:
    explicit Host(detail::Services services)
        : call_(services.call), res_(services.res), random_(services.random) {}

    /* Runs body(i), body(begin, end) or body(begin, end, worker) over [0, length), in chunks of
     * `grain` that never depend on the number of threads. It throws if the body has thrown. */
    template <class Body> void parallel_for(int64_t length, int64_t grain, const Body &body) const {
        detail::Loop<Body> loop{res_, body};
        detail::require(
            res_->parallel_for(res_, length, grain, loop.compiled_for(call_->isa), &loop));
    }

    /* A loop's `worker` is below this, and no two chunks run at once with the same one. */
    int32_t workers() const {
        return res_->num_workers;
    }

    /* Returns uninitialised memory of this shape, which the host releases after the call. Ask for
     * it outside parallel_for(). */
    template <class T, class... Size> Dense<T, int{sizeof...(Size)}> scratch(Size... size) const {
        static_assert(sizeof...(Size) > 0 && detail::are_integers<Size...>,
                      "opdock: scratch<T>(...) takes an integer for each axis");
        static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 64,
                      "opdock: scratch holds plain data, aligned to at most 64 bytes");
        const int64_t sizes[] = {static_cast<int64_t>(size)...};
        int64_t count = 1;
        for (const int64_t one : sizes) {
            if (one < 0) {
                detail::misused("scratch was asked for a negative size");
            }
            if (__builtin_mul_overflow(count, one, &count)) {
                count = INT64_MAX; /* The host refuses this, unless a later size is 0. */
            }
        }
        void *block = res_->alloc_cpu(res_, count, int64_t{sizeof(T)});
        detail::require(block ? OPDOCK_OK : OPDOCK_NO_MEMORY);
        return {static_cast<T *>(block), sizes, int{sizeof...(Size)}};
    }

    /* Returns random number i of this call, in [0, 1). It is the same on any thread, and again in
     * backward. */
    double uniform(int64_t i) const {
        if (!random_) {
            detail::misused("uniform() needs the clause `random` in the declaration");
        }
        return opdock_uniform(res_->random_key, i);
    }

    /* These two reach the rest of <opdock/abi.h>, such as the state and the pattern cache. */
    const OpdockCall *call() const {
        return call_;
    }

    OpResource *resource() const {
        return res_;
    }

  private:
    const OpdockCall *call_;
    OpResource *res_;
    bool random_;
};

namespace detail {

class UnsizedTensor {
  public:
    UnsizedTensor(MXTensor *tensor, OpResource *res) : tensor_(tensor), res_(res) {
        for (int d = 0; d < tensor->ndim; d++) {
            unknown_ |= tensor->shape[d] == OPDOCK_UNKNOWN ? 1U << d : 0;
        }
    }

  protected:
    template <class... Size> void decide(Size... size) const {
        static_assert(are_integers<Size...>, "opdock: the sizes of an output are integers");
        if (int{sizeof...(Size)} != __builtin_popcount(unknown_)) {
            misused(
                "allocate() takes one size for each axis that the kernel decides, and no other");
        }
        [[maybe_unused]] unsigned left = unknown_;
        ((tensor_->shape[__builtin_ctz(left)] = static_cast<int64_t>(size), left &= left - 1), ...);
    }

    MXTensor *tensor_;
    OpResource *res_;

  private:
    unsigned unknown_ = 0;
};

} // namespace detail

/* This stands for an output that has no memory until the kernel sizes it. */
template <class View> class Unsized;

template <class T, int Rank> class Unsized<Dense<T, Rank>> : public detail::UnsizedTensor {
  public:
    using UnsizedTensor::UnsizedTensor;

    /* Takes a size for each axis that the declaration leaves to the kernel, in order. */
    template <class... Size> [[nodiscard]] Dense<T, Rank> allocate(Size... size) const {
        decide(size...);
        detail::require(res_->alloc_dense(res_, tensor_));
        return Dense<T, Rank>(*tensor_);
    }
};

template <template <class, class> class Sparse, class T>
class Unsized<Sparse<T, const int64_t>> : public detail::UnsizedTensor {
  public:
    using UnsizedTensor::UnsizedTensor;

    /* Makes room for `nnz` entries, or rows, whose indices and values the kernel then writes. A
     * second call keeps the contents, and ends the life of the earlier view. */
    template <class... Size> Sparse<T, int64_t> allocate(int64_t nnz, Size... size) const {
        decide(size...);
        detail::require(res_->alloc_sparse(res_, tensor_, nnz));
        return Sparse<T, int64_t>(*tensor_);
    }

    /* Gives the output the pattern of an input, so that only its values are left to write. */
    template <int Rank>
    [[nodiscard]] Sparse<T, const int64_t>
    share_pattern(const detail::Pattern<const int64_t, Rank> &input) const {
        detail::require(res_->share_pattern(res_, tensor_, &input.tensor()));
        return Sparse<T, const int64_t>(*tensor_);
    }
};

} // namespace opdock

#endif
