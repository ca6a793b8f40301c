/* Which parameters each of an operator's functions has, and whether a C++ type suits one. This is a
 * part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_PARAMETERS_HPP
#define OPDOCK_CXX_PARAMETERS_HPP

#include <utility>

#include <opdock/cxx/declaration.hpp>
#include <opdock/cxx/services.hpp>

namespace opdock::detail {

/* ---- What the declaration asks for --------------------------------------------------------- */

struct Forward {
    static constexpr Fault miscount = Fault::forward_count;
};
struct Backward {
    static constexpr Fault miscount = Fault::backward_count;
};
struct Tangent {
    static constexpr Fault miscount = Fault::tangent_count;
};
struct Curvature {
    static constexpr Fault miscount = Fault::curvature_count;
};

/* These are the fields of OpdockCall from which an argument can come. */
enum class Source {
    attrs,
    inputs,
    outputs,
    output_grads,
    input_tangents,
    input_grads,
    output_tangents
};

struct Slot {
    Source source = Source::attrs;
    Item item;
    bool written = false;
    bool outline = false;
    bool optional = false;
    bool strided = false;
    bool unsized = false;
    unsigned storages = all_storages; /* A tensor of any other storage type counts as absent. */
};

/* Goes through a function's slots in order, counts them, and keeps the one that is wanted. */
class Slots {
  public:
    template <class Function>
    constexpr Slots(const Declaration &declaration, Function, bool with_outlines, int wanted = -1)
        : wanted_(wanted) {
        constexpr bool forward = std::is_same_v<Function, Forward>;
        for (int i = 0; i < declaration.count; i++) {
            const Item &item = declaration.items[i];
            gradients += item.is(OPDOCK_ARG_DIFFERENTIABLE);
            add_argument(item, forward, with_outlines);
        }
        if (std::is_same_v<Function, Backward> || std::is_same_v<Function, Curvature>) {
            add_for_outputs(declaration, Source::output_grads);
        }
        if (std::is_same_v<Function, Tangent> || std::is_same_v<Function, Curvature>) {
            add_for_inputs(declaration, Source::input_tangents);
        }
        if (std::is_same_v<Function, Tangent>) {
            add_for_outputs(declaration, Source::output_tangents);
        } else if (!forward) {
            add_for_inputs(declaration, Source::input_grads);
        }
    }

    int count = 0;
    int gradients = 0; /* the number of differentiable inputs */
    Slot found;

  private:
    constexpr void add(const Slot &slot) {
        if (count++ == wanted_) {
            found = slot;
        }
    }

    constexpr void add_argument(const Item &item, bool forward, bool with_outlines) {
        Slot slot{item.attribute ? Source::attrs
                  : item.output  ? Source::outputs
                                 : Source::inputs,
                  item};
        slot.written = forward && (item.output || item.is(OPDOCK_ARG_MUTATED));
        slot.outline = !forward && item.is(OPDOCK_ARG_UNREAD) && !item.is(OPDOCK_ARG_GRAPH);
        slot.optional = item.is(OPDOCK_ARG_OPTIONAL);
        slot.strided = item.strided && !item.output && !slot.outline;
        slot.unsized = forward && item.output && (item.unsized || item.storages != dense_only);
        if (with_outlines || !slot.outline) {
            add(slot);
        }
    }

    constexpr void add_for_outputs(const Declaration &declaration, Source source) {
        for (int i = 0; i < declaration.count; i++) {
            Slot slot{source, declaration.items[i]};
            const unsigned dtypes = slot.item.dtypes ? slot.item.dtypes : declaration.dtypes;
            slot.written = source == Source::output_tangents;
            slot.strided = source == Source::output_grads && slot.item.strided;
            slot.optional = (slot.item.dtypes & ~floating_dtypes) != 0;
            if (slot.item.output && !slot.item.is(OPDOCK_ARG_SAVED) && (dtypes & floating_dtypes)) {
                add(slot);
            }
        }
    }

    /* The host runs no derivative without a gradient or a tangent, so a lone one is always there.
     */
    constexpr void add_for_inputs(const Declaration &declaration, Source source) {
        for (int i = 0; i < declaration.count; i++) {
            Slot slot{source, declaration.items[i]};
            slot.written = source == Source::input_grads;
            const bool two_forms = slot.written && slot.item.is(OPDOCK_ARG_ROW_SPARSE_GRAD) &&
                                   slot.item.storages == dense_only;
            slot.optional = gradients > 1 || two_forms;
            slot.storages = two_forms ? dense_only : all_storages;
            if (slot.item.is(OPDOCK_ARG_DIFFERENTIABLE)) {
                add(slot);
            }
            if (two_forms) {
                slot.storages = slot.item.storages = storage_bit(OPDOCK_ROW_SPARSE);
                slot.unsized = true;
                add(slot);
            }
        }
    }

    int wanted_;
};

/* ---- What a C++ type offers ---------------------------------------------------------------- */

struct Offer {
    uint32_t attribute = 0;
    unsigned storages = 0; /* empty if it is no tensor */
    unsigned dtypes = 0;   /* empty if it has no values */
    int rank = any_rank;
    bool writes = false;
    bool strided = false;
    bool graph = false;
    bool raw = false;
    bool optional = false;
    bool unsized = false;
};

template <class Type> struct Tag {};

template <class Type>
constexpr bool is_choice = std::is_enum_v<Type> || std::is_same_v<Type, int32_t>;

template <class T> constexpr Offer view_offer(unsigned storages, int rank) {
    Offer offer;
    offer.storages = storages;
    offer.dtypes = std::is_void_v<T> ? 0 : dtype_bit<T>() ? dtype_bit<T>() : ~all_dtypes;
    offer.rank = rank;
    offer.writes = !std::is_const_v<T> && !std::is_void_v<T>;
    return offer;
}

template <class Type> constexpr Offer offer_of(Tag<Type>) {
    Offer offer;
    offer.attribute = std::is_same_v<Type, bool>               ? OPDOCK_ATTR_BOOL
                      : std::is_same_v<Type, int64_t>          ? OPDOCK_ATTR_INT
                      : std::is_same_v<Type, double>           ? OPDOCK_ATTR_FLOAT
                      : std::is_same_v<Type, std::string_view> ? OPDOCK_ATTR_STRING
                      : is_choice<Type>                        ? OPDOCK_ATTR_CHOICE
                                                               : 0;
    if (std::is_same_v<Type, MXTensor *> || std::is_same_v<Type, const MXTensor *>) {
        offer.storages = all_storages;
        offer.raw = offer.strided = true;
        offer.writes = std::is_same_v<Type, MXTensor *>;
    }
    return offer;
}

template <class T, int Rank> constexpr Offer offer_of(Tag<Dense<T, Rank>>) {
    Offer offer = view_offer<T>(dense_only, Rank);
    offer.attribute = std::is_same_v<T, const int64_t> && Rank == 1 ? OPDOCK_ATTR_INT_LIST : 0;
    return offer;
}

template <class T, int Rank> constexpr Offer offer_of(Tag<Strided<T, Rank>>) {
    Offer offer = view_offer<T>(dense_only, Rank);
    offer.strided = true;
    return offer;
}

template <class T> constexpr Offer offer_of(Tag<Compressed<T>>) {
    return view_offer<T>(csr_or_csc, any_rank);
}

template <class T> constexpr Offer offer_of(Tag<Csr<T>>) {
    return view_offer<T>(storage_bit(OPDOCK_CSR), any_rank);
}

template <class T> constexpr Offer offer_of(Tag<Csc<T>>) {
    return view_offer<T>(storage_bit(OPDOCK_CSC), any_rank);
}

template <class T> constexpr Offer offer_of(Tag<RowSparse<T>>) {
    return view_offer<T>(storage_bit(OPDOCK_ROW_SPARSE), any_rank);
}

constexpr Offer offer_of(Tag<Graph>) {
    Offer offer = view_offer<void>(csr_or_csc, any_rank);
    offer.graph = true;
    return offer;
}

template <class View> constexpr Offer offer_of(Tag<Unsized<View>>) {
    Offer offer = offer_of(Tag<View>{});
    offer.attribute = 0;
    offer.storages = offer.strided || offer.optional || offer.unsized ? 0 : offer.storages;
    offer.unsized = true;
    return offer;
}

template <class Value> constexpr Offer offer_of(Tag<Optional<Value>>) {
    Offer offer = offer_of(Tag<Value>{});
    offer.optional = true;
    return offer;
}

template <class Type> struct Unwrapped { using type = Type; };
template <class Value> struct Unwrapped<Optional<Value>> { using type = Value; };

/* The compiler spells `value` as its enumerator, such as "[with auto value = Mode::sum]". */
template <auto value> constexpr const char *signature_with() {
    return __PRETTY_FUNCTION__;
}

/* Returns whether a signature ends in the name of a choice, apart from case and underscores. */
constexpr bool ends_in_choice(std::string_view signature, std::string_view choice) {
    const auto is_letter = [](char c) { return is_in_word(c) && c != '_'; };
    size_t i = signature.size() - 1, k = choice.size();
    for (;; i--, k--) {
        while (signature[i - 1] == '_') {
            i--;
        }
        while (k > 0 && !is_letter(choice[k - 1])) {
            k--;
        }
        if (k == 0 || !is_letter(signature[i - 1]) ||
            (signature[i - 1] | 32) != (choice[k - 1] | 32)) {
            return k == 0 && !is_letter(signature[i - 1]);
        }
    }
}

/* Returns choice number `wanted` of a text that starts "{a|b}", which is empty after the last. */
constexpr std::string_view choice_at(std::string_view choices, size_t wanted) {
    size_t begin = 1;
    for (size_t end = 1; end < choices.size() && choices[end - 1] != '}'; end++) {
        if (is_among(choices[end], "|}")) {
            if (wanted-- == 0) {
                return choices.substr(begin, end - begin);
            }
            begin = end + 1;
        }
    }
    return {};
}

constexpr size_t count_choices(std::string_view choices) {
    size_t count = 0;
    while (!choice_at(choices, count).empty()) {
        count++;
    }
    return count;
}

template <class Enum, size_t... place>
constexpr bool spells_choices([[maybe_unused]] std::string_view choices,
                              std::index_sequence<place...>) {
    if constexpr (std::is_enum_v<Enum>) {
        return (
            ends_in_choice(signature_with<static_cast<Enum>(place)>(), choice_at(choices, place)) &&
            ...);
    } else {
        return true;
    }
}

/* ---- Comparing the two --------------------------------------------------------------------- */

/* `t` is the bit of the dtype for which the function is being compiled. */
constexpr Fault fault_of(const Offer &offer, const Slot &slot, unsigned t) {
    const Item &item = slot.item;
    const unsigned dtypes = item.dtypes ? item.dtypes : t;
    const bool graph = item.is(OPDOCK_ARG_GRAPH);
    const struct {
        bool found;
        Fault fault;
    } faults[] = {
        {item.attribute && offer.attribute != item.attribute, Fault::attribute},
        {!item.attribute && !offer.storages, Fault::no_tensor},
        {slot.optional && !offer.optional, Fault::needs_optional},
        {item.attribute != 0, Fault::none},
        {!offer.raw && graph && !offer.graph, Fault::needs_graph},
        {(item.storages & ~offer.storages) || (offer.graph && !graph), Fault::storage},
        {!offer.raw && slot.outline && offer.dtypes, Fault::needs_void},
        {offer.writes && !slot.written, Fault::needs_const},
        {!offer.writes && slot.written, Fault::needs_writable},
        {offer.raw || graph, Fault::none},
        {slot.unsized && !offer.unsized, Fault::needs_unsized},
        {!slot.unsized && offer.unsized, Fault::has_size},
        {offer.dtypes && (dtypes & (dtypes - 1)), Fault::several_dtypes},
        {offer.dtypes && offer.dtypes != dtypes, Fault::dtype},
        {offer.rank != any_rank && item.rank == any_rank, Fault::needs_any_rank},
        {offer.rank != any_rank && offer.rank != item.rank, Fault::rank},
        {slot.strided && item.storages == dense_only && offer.dtypes && !offer.strided,
         Fault::needs_strided},
    };
    for (const auto &row : faults) {
        if (row.found) {
            return row.fault;
        }
    }
    return Fault::none;
}

} // namespace opdock::detail

#endif
