/* Turns a declaration and C++ functions into a descriptor and its hooks, if they suit each other.
 * This is a part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_HOOKS_HPP
#define OPDOCK_CXX_HOOKS_HPP

#include <opdock/cxx/arguments.hpp>

namespace opdock::detail {

/* ---- What the author gave ------------------------------------------------------------------ */

using Amendment = void (*)(OpdockOpDef &, OpdockKernelDef &);

template <auto given> constexpr auto unless_amendment() {
    if constexpr (std::is_convertible_v<decltype(given), Amendment>) {
        return nullptr;
    } else {
        return given;
    }
}

template <auto given>
constexpr void amend_with([[maybe_unused]] OpdockOpDef &op,
                          [[maybe_unused]] OpdockKernelDef &kernel) {
    if constexpr (std::is_pointer_v<decltype(given)> &&
                  std::is_convertible_v<decltype(given), Amendment>) {
        given(op, kernel);
    }
}

template <auto forward, auto backward = nullptr, auto tangent = nullptr, auto curvature = nullptr,
          auto last = nullptr>
struct Functions {
    static_assert(std::is_convertible_v<decltype(last), Amendment>,
                  "opdock: an operator has at most four functions");

    static constexpr auto get(Forward) {
        return forward;
    }
    static constexpr auto get(Backward) {
        return unless_amendment<backward>();
    }
    static constexpr auto get(Tangent) {
        return unless_amendment<tangent>();
    }
    static constexpr auto get(Curvature) {
        return unless_amendment<curvature>();
    }

    static constexpr void amend(OpdockOpDef &op, OpdockKernelDef &kernel) {
        amend_with<backward>(op, kernel);
        amend_with<tangent>(op, kernel);
        amend_with<curvature>(op, kernel);
        amend_with<last>(op, kernel);
    }
};

/* `Op` is the struct that OPDOCK_FUNCTIONS defines. */
template <class Op> struct Declared {
    static constexpr Declaration value = Reader(Op::opdock_declaration).read();
    static constexpr std::string_view text = value.found;
};

template <class Op, class Function, class T>
constexpr auto function_of = Op::template OpdockFunctions<T>::get(Function{});

template <unsigned dtypes, class T, class... Later, class... Kept>
auto elements_of(List<T, Later...>, List<Kept...>) {
    using With = std::conditional_t<(dtypes & 1) != 0, List<Kept..., T>, List<Kept...>>;
    if constexpr (dtypes == 1) {
        return With{};
    } else {
        return elements_of<dtypes / 2>(List<Later...>{}, With{});
    }
}

template <class Holder, size_t... place>
auto spell(std::index_sequence<place...>) -> Text<Holder::text[place]...>;
template <class Holder>
using TextOf = decltype(spell<Holder>(std::make_index_sequence<Holder::text.size()>{}));

/* ---- One function -------------------------------------------------------------------------- */

template <class Op, class Function, bool with_outlines, int place> struct SlotAt {
    static constexpr Slot slot = Slots(Declared<Op>::value, Function{}, with_outlines, place).found;
    static constexpr std::string_view text = slot.item.name;
};

template <class Op, class Function> struct Counts {
    static constexpr int without_outlines = Slots(Declared<Op>::value, Function{}, false).count;
    static constexpr int with_outlines = Slots(Declared<Op>::value, Function{}, true).count;
};

template <class Op, class Function, class T, class Result, bool takes_host, class... Types>
struct Signature {
    static constexpr int given = sizeof...(Types);
    static constexpr int needed = Counts<Op, Function>::without_outlines;
    static constexpr bool with_outlines = given == Counts<Op, Function>::with_outlines;
    using Places = std::index_sequence_for<Types...>;
    template <size_t place> using At = SlotAt<Op, Function, with_outlines, int{place}>;

    template <class Type, size_t place> static auto check_one() {
        using Value = typename Unwrapped<Type>::type;
        constexpr std::string_view choices = At<place>::slot.item.choices;
        constexpr Fault fault =
            spells_choices<Value>(choices, std::make_index_sequence<count_choices(choices)>{})
                ? fault_of(offer_of(Tag<Type>{}), At<place>::slot, dtype_bit<T>())
                : Fault::choices;
        if constexpr (fault == Fault::none) {
            return Sound{};
        } else {
            return Finding<fault, Function, Parameter<int{place} + 1 + takes_host>,
                           TextOf<At<place>>, Type>{};
        }
    }

    template <size_t... place> static auto check(std::index_sequence<place...>) {
        if constexpr (!std::is_void_v<Result>) {
            return Finding<Fault::result, Function>{};
        } else if constexpr (given != needed && !with_outlines) {
            return Finding<Function::miscount, Needs<needed + takes_host>,
                           Has<given + takes_host>>{};
        } else {
            return decltype((Sound{} | ... | check_one<Types, place>())){};
        }
    }

    template <size_t... place>
    static void run([[maybe_unused]] const OpdockCall *call, [[maybe_unused]] OpResource *res,
                    std::index_sequence<place...>) {
        const auto with = [&](auto... host) {
            function_of<Op, Function, T>(
                host..., argument<Types, At<place>::slot.source, At<place>::slot.item.place,
                                  At<place>::slot.storages>(call, res)...);
        };
        if constexpr (takes_host) {
            with(Host(Services{call, res, Declared<Op>::value.random}));
        } else {
            with();
        }
    }
};

template <class Op, class Function, class T, class Result, class... Types>
auto signature_from(List<Types...>) -> Signature<Op, Function, T, Result, false, Types...>;
template <class Op, class Function, class T, class Result, class... Types>
auto signature_from(List<Host, Types...>) -> Signature<Op, Function, T, Result, true, Types...>;
template <class Op, class Function, class T, class Result, class... Types>
auto signature_of(Result (*)(Types...))
    -> decltype(signature_from<Op, Function, T, Result>(List<std::decay_t<Types>...>{}));

template <class Op, class Function, class T>
using SignatureOf = decltype(signature_of<Op, Function, T>(function_of<Op, Function, T>));

/* ---- One operator -------------------------------------------------------------------------- */

/* An operator without a T is compiled once, as if that were float. */
template <class Op, class = decltype(elements_of < Declared<Op>::value.dtypes
                                         ? Declared<Op>::value.dtypes
                                         : dtype_bit<float>() > (Elements{}, List<>{}))>
class Operator;

template <class Op, class First, class... Later> class Operator<Op, List<First, Later...>> {
    template <class Function>
    static constexpr bool has = !std::is_null_pointer_v<decltype(function_of<Op, Function, First>)>;

    template <class Function, class... T> static auto check_function(List<T...>) {
        if constexpr (has<Function>) {
            return decltype((... | SignatureOf<Op, Function, T>::check(
                                       typename SignatureOf<Op, Function, T>::Places{}))){};
        } else {
            return Sound{};
        }
    }

    template <class... Function> static auto check_functions() {
        return decltype((... | check_function<Function>(List<First, Later...>{}))){};
    }

    /* A call has no dtype if no argument that is present has T, and then any T serves. */
    template <class Function, class T> static bool run_as(const OpdockCall *call, OpResource *res) {
        if (Declared<Op>::value.dtypes && call->dtype && call->dtype != dtype_of<T>()) {
            return false;
        }
        SignatureOf<Op, Function, T>::run(call, res,
                                          typename SignatureOf<Op, Function, T>::Places{});
        return true;
    }

    template <class Function>
    static OpdockStatus run(const OpdockCall *call, OpResource *res) noexcept {
        try {
            if (!(run_as<Function, First>(call, res) || ... ||
                  run_as<Function, Later>(call, res))) {
                misused("the kernel was given a dtype that its declaration lacks");
            }
            return OPDOCK_OK;
        } catch (...) {
            return fail_with_exception(res);
        }
    }

    template <class Function> static constexpr OpdockHook hook() {
        if constexpr (has<Function> && decltype(check())::fault == Fault::none) {
            return run<Function>;
        } else {
            return nullptr;
        }
    }

  public:
    /* The type that this returns is the first finding. */
    static auto check() {
        constexpr bool has_grad = Slots(Declared<Op>::value, Forward{}, false).gradients > 0;
        if constexpr (Declared<Op>::value.fault != Fault::none) {
            return Finding<Declared<Op>::value.fault, TextOf<Declared<Op>>>{};
        } else if constexpr (has_grad && !has<Backward>) {
            return Finding<Fault::needs_backward>{};
        } else if constexpr (!has_grad && (has<Backward> || has<Tangent> || has<Curvature>)) {
            return Finding<Fault::needs_grad>{};
        } else {
            return check_functions<Forward, Backward, Tangent, Curvature>();
        }
    }

    struct Descriptors {
        OpdockOpDef op{};
        OpdockKernelDef kernel{};
    };

    /* `kernel` is where the caller keeps the kernel's descriptor. */
    static constexpr Descriptors describe(const OpdockKernelDef *kernel) {
        Descriptors both;
        both.op.declaration = Op::opdock_declaration;
        both.op.kernels = kernel;
        both.op.kernels_count = 1;
        both.op.kernels_stride = sizeof(OpdockKernelDef);
        both.kernel.isa = best_isa;
        both.kernel.forward = hook<Forward>();
        both.kernel.backward = hook<Backward>();
        both.kernel.tangent = hook<Tangent>();
        both.kernel.curvature = hook<Curvature>();
        Op::template OpdockFunctions<First>::amend(both.op, both.kernel);
        return both;
    }
};

} // namespace opdock::detail

#endif
