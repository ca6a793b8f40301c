/* With this header an operator is ordinary C++17 functions, whose parameters are checked against
 * its declaration as they compile:
 *
 *   template <class T> void twice(opdock::Dense<const T> x, opdock::Dense<T> y) {
 *       for (int64_t i = 0; i < x.size(); i++) {
 *           y[i] = 2 * x[i];
 *       }
 *   }
 *
 *   OPDOCK_FUNCTIONS("twice(x: T[...]) -> y: T[...]; T: float16|float32|int64", twice<T>);
 *   OPDOCK_DEFINE_PLUGIN("example", "1.0.0", "Doubles.");
 *
 * The public names are in cxx/elements.hpp, cxx/views.hpp and cxx/services.hpp. All that is in
 * opdock::detail is private. */
#ifndef OPDOCK_PLUGIN_HPP
#define OPDOCK_PLUGIN_HPP

#if !defined(__cplusplus) || __cplusplus < 201703L || !defined(__cpp_exceptions)
#error "<opdock/plugin.hpp> needs C++17 or later, with exceptions"
#endif

#include <opdock/cxx/hooks.hpp>

/* Adds an operator to the plugin, as OPDOCK_OP does. After the declaration come forward, backward,
 * tangent and curvature, of which the last three may be nullptr or left out. They are compiled for
 * each dtype of the "T:" clause, and `T` names its element type. Their parameters are these, each
 * group in the declared order, after an opdock::Host if they want one:
 *
 *   forward     inputs, attributes, outputs
 *   backward    the same without those that are `unread`, outputs' gradients, inputs' gradients
 *   tangent     the same without those that are `unread`, inputs' tangents, outputs' tangents
 *   curvature   those of backward, with the inputs' tangents before the inputs' gradients
 *
 * A derivative may instead keep all the `unread` tensors, as views of void. The last argument may
 * be a constexpr function of (OpdockOpDef &, OpdockKernelDef &), which sets other fields. */
#define OPDOCK_FUNCTIONS(declaration, ...)                                                         \
    OPDOCK_FUNCTIONS_(OPDOCK_FRESH_(OpdockFunctions_), declaration, __VA_ARGS__)

#define OPDOCK_FUNCTIONS_(Op, declaration, ...)                                                    \
    namespace {                                                                                    \
    struct Op {                                                                                    \
        static constexpr const char *opdock_declaration = declaration;                             \
        template <class T> using OpdockFunctions = ::opdock::detail::Functions<__VA_ARGS__>;       \
    };                                                                                             \
    }                                                                                              \
    static_assert(                                                                                 \
        ::opdock::detail::Report<decltype(::opdock::detail::Operator<Op>::check()), Op>::made);    \
    static constexpr OpdockKernelDef OPDOCK_JOIN_(Op, _kernel) =                                   \
        ::opdock::detail::Operator<Op>::describe(nullptr).kernel;                                  \
    OPDOCK_LISTED_("opdock_ops")                                                                   \
    static constexpr OpdockOpDef OPDOCK_JOIN_(Op, _op) =                                           \
        ::opdock::detail::Operator<Op>::describe(&OPDOCK_JOIN_(Op, _kernel)).op

#endif
