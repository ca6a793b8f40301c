/* The C++ type of each dtype. This is a part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_ELEMENTS_HPP
#define OPDOCK_CXX_ELEMENTS_HPP

#include <complex>
#include <type_traits>

#include <opdock/half.h>
#include <opdock/plugin.h>

namespace opdock {

namespace detail {

/* A half is read as a float. A float or a double that is assigned to it is rounded once, to the
 * nearest. It has no `+=`, so a sum that would round at every step does not compile. */
template <class Stored> class Half {
  public:
    Half() = default;

    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
    Half(Number value) {
        const float near = std::is_same_v<Number, float>
                               ? static_cast<float>(value)
                               : opdock_round_to_odd(static_cast<double>(value));
        if constexpr (std::is_same_v<Stored, OpdockFloat16>) {
            stored_ = opdock_to_float16(near);
        } else {
            stored_ = opdock_to_bfloat16(near);
        }
    }

    operator float() const {
        if constexpr (std::is_same_v<Stored, OpdockFloat16>) {
            return opdock_from_float16(stored_);
        } else {
            return opdock_from_bfloat16(stored_);
        }
    }

  private:
    Stored stored_;
};

} // namespace detail

using float16 = detail::Half<OpdockFloat16>;
using bfloat16 = detail::Half<OpdockBFloat16>;

/* This is the type in which to compute with elements of type T: float for a half, and else T. */
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<const T, const float16> ||
                                           std::is_same_v<const T, const bfloat16>,
                                       float, std::remove_const_t<T>>;

namespace detail {

template <class... Types> struct List {};

/* These two have the same order. A set of dtypes has a bit for each place. */
using Elements =
    List<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, bool, float16,
         bfloat16, float, double, std::complex<float>, std::complex<double>>;
struct DTypeName {
    const char *name;
    OpdockDType dtype;
};
constexpr DTypeName dtype_names[] = {
    {"int8", OPDOCK_INT8},       {"int16", OPDOCK_INT16},         {"int32", OPDOCK_INT32},
    {"int64", OPDOCK_INT64},     {"uint8", OPDOCK_UINT8},         {"uint16", OPDOCK_UINT16},
    {"uint32", OPDOCK_UINT32},   {"uint64", OPDOCK_UINT64},       {"bool", OPDOCK_BOOL},
    {"float16", OPDOCK_FLOAT16}, {"bfloat16", OPDOCK_BFLOAT16},   {"float32", OPDOCK_FLOAT32},
    {"float64", OPDOCK_FLOAT64}, {"complex64", OPDOCK_COMPLEX64}, {"complex128", OPDOCK_COMPLEX128},
};

template <class T, class... Types> constexpr unsigned bit_in(List<Types...>) {
    unsigned bit = 0, next = 1;
    ((bit |= std::is_same_v<const T, const Types> ? next : 0, next *= 2), ...);
    return bit;
}

/* This is 0 for a type that is no element. */
template <class T> constexpr unsigned dtype_bit() {
    return bit_in<T>(Elements{});
}

constexpr unsigned all_dtypes = 2 * dtype_bit<std::complex<double>>() - 1;
constexpr unsigned floating_dtypes = all_dtypes & ~(dtype_bit<float16>() - 1);

template <class T> constexpr OpdockDType dtype_of() {
    static_assert(dtype_bit<T>() != 0, "opdock: no dtype has this element type");
    constexpr OpdockDType dtype = dtype_names[__builtin_ctz(dtype_bit<T>() | 1U << 14)].dtype;
    return dtype;
}

} // namespace detail
} // namespace opdock

#endif
