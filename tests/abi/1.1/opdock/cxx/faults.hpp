/* What can be wrong with an operator, and what the compiler then says. This is a part of
 * <opdock/plugin.hpp>.
 *
 * The message of a static_assert is a literal. So the arguments of Report, which the compiler
 * prints beside it, carry the place of the fault. */
#ifndef OPDOCK_CXX_FAULTS_HPP
#define OPDOCK_CXX_FAULTS_HPP

/* clang-format off */
#define OPDOCK_FAULTS_(f)                                                                          \
    f(needs_name, "the declaration needs a name here")                                             \
    f(needs_dtype, "the declaration needs a dtype here, such as T or float32, or an attribute's "  \
      "type")                                                                                      \
    f(needs_shape, "the declaration needs a shape here, such as [m,n] or `like x`")                \
    f(needs_end, "the declaration needs a mark, a comma, a semicolon or its end here")             \
    f(needs_dtypes, "the declaration uses T, so it needs a clause such as `T: float32|float64`")   \
    f(punctuation, "the declaration departs here from `op(name: type, ...) -> name: type`; the "   \
      "marks are grad, sparse_grad, optional, mutated, strided, unread and saved")                 \
    f(unclosed, "the declaration never closes this bracket or backquote")                          \
    f(too_many, "the declaration has more than 64 inputs, outputs or attributes")                  \
    f(needs_backward, "an input is `grad`, so the operator needs a backward")                      \
    f(needs_grad, "no input is `grad`, so no derivative would ever run")                           \
    f(result, "a function returns nothing, and throws to fail")                                    \
    f(forward_count, "forward takes the inputs, the attributes and the outputs")                   \
    f(backward_count, "backward takes what forward takes and is not `unread`, then the outputs' "  \
      "gradients, then the inputs' gradients")                                                     \
    f(tangent_count, "tangent takes what forward takes and is not `unread`, then the inputs' "     \
      "tangents, then the outputs' tangents")                                                      \
    f(curvature_count, "curvature takes what forward takes and is not `unread`, then the "         \
      "outputs' gradients, the inputs' tangents and the inputs' gradients")                        \
    f(attribute, "this parameter is an attribute; bool, int, float, string, ints and a choice "    \
      "are bool, int64_t, double, std::string_view, Dense<const int64_t, 1> and an enum")          \
    f(choices, "this parameter's enum must name the declared choices in order, from 0")            \
    f(no_tensor, "this parameter is a tensor, so it must be a view such as Dense")                 \
    f(needs_optional, "a call may lack this parameter, so it must be an Optional")                 \
    f(needs_graph, "this parameter must be a Graph")                                               \
    f(storage, "this parameter's view does not take the declared storage types")                   \
    f(needs_const, "this parameter is only read, so its element type must be const")               \
    f(needs_writable, "this parameter is written, so its element type cannot be const or void")    \
    f(needs_unsized, "the kernel sizes this parameter, so it must be an Unsized")                  \
    f(has_size, "the host sizes this parameter, so it cannot be an Unsized")                       \
    f(needs_void, "this parameter is `unread`, so its element type must be void")                  \
    f(several_dtypes, "this parameter has several dtypes besides T, so it must be a pointer to "   \
      "an MXTensor")                                                                               \
    f(dtype, "this parameter's element type is not that of its declared dtype")                    \
    f(needs_any_rank, "this parameter's declared rank varies, so its view cannot fix one")         \
    f(rank, "this parameter's rank is not the declared one")                                       \
    f(needs_strided, "this parameter is declared `strided`, so it must be a Strided")
/* clang-format on */

namespace opdock::detail {

#define OPDOCK_NAME_(name, message) name,
enum class Fault { none, OPDOCK_FAULTS_(OPDOCK_NAME_) };
#undef OPDOCK_NAME_

/* These name a place. */
template <char...> struct Text {};
template <int> struct Parameter {};
template <int> struct Needs {};
template <int> struct Has {};

template <Fault found, class... Place> struct Finding { static constexpr Fault fault = found; };

using Sound = Finding<Fault::none>;

/* Of two findings, `|` keeps the first that is a fault. */
template <class Second> Second operator|(Sound, Second);
template <Fault fault, class First, class... Place, class Second>
Finding<fault, First, Place...> operator|(Finding<fault, First, Place...>, Second);

template <class Found, class Op> struct Report { static constexpr bool made = true; };

#define OPDOCK_REPORT_(name, message)                                                              \
    template <class Op, class... Place> struct Report<Finding<Fault::name, Place...>, Op> {        \
        static_assert(sizeof(Op) == 0, "opdock: " message);                                        \
        static constexpr bool made = true;                                                         \
    };
OPDOCK_FAULTS_(OPDOCK_REPORT_)
#undef OPDOCK_REPORT_
#undef OPDOCK_FAULTS_

} // namespace opdock::detail

#endif
