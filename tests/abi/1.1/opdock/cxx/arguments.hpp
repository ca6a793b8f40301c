/* Makes a function's arguments from a call. This is a part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_ARGUMENTS_HPP
#define OPDOCK_CXX_ARGUMENTS_HPP

#include <opdock/cxx/parameters.hpp>

namespace opdock::detail {

template <class Field> Field field_at(const OpdockCall *call, int place) {
    Field field;
    __builtin_memcpy(&field, static_cast<const int64_t *>(call->attrs) + place, sizeof(Field));
    return field;
}

template <class Value> Optional<Value> attribute_at(const OpdockCall *call, int place) {
    const Optional<Value> unset;
    if constexpr (std::is_same_v<Value, bool>) {
        return field_at<bool>(call, place);
    } else if constexpr (std::is_same_v<Value, int64_t>) {
        const auto value = field_at<int64_t>(call, place);
        return value == OPDOCK_UNSET_INT ? unset : value;
    } else if constexpr (std::is_same_v<Value, double>) {
        /* This tests the bits, since -ffast-math drops isnan(). */
        const uint64_t magnitude = field_at<uint64_t>(call, place) << 1;
        return magnitude > uint64_t{0x7FF} << 53 ? unset : field_at<double>(call, place);
    } else if constexpr (is_choice<Value>) {
        const auto choice = field_at<int32_t>(call, place);
        return choice < 0 ? unset : static_cast<Value>(choice);
    } else if constexpr (std::is_same_v<Value, std::string_view>) {
        const auto *text = field_at<const char *>(call, place);
        return text ? Value(text) : unset;
    } else {
        const auto *list = static_cast<const OpdockIntList *>(field_at<const void *>(call, place));
        const int64_t count = list ? list->count : 0;
        return list ? Value(list->items, &count, 1) : unset;
    }
}

inline MXTensor *tensor_at(const OpdockCall *call, Source source, int place) {
    const MXTensor *const *const lists[] = {nullptr,
                                            call->inputs,
                                            call->outputs,
                                            call->output_grads,
                                            call->input_tangents,
                                            call->input_grads,
                                            call->output_tangents};
    return const_cast<MXTensor *>(lists[static_cast<int>(source)][place]);
}

template <class View> Optional<View> view_of(MXTensor *tensor, [[maybe_unused]] OpResource *res) {
    if (!tensor) {
        return {};
    }
    if constexpr (std::is_pointer_v<View>) {
        return tensor;
    } else if constexpr (std::is_base_of_v<UnsizedTensor, View>) {
        return View(tensor, res);
    } else {
        return View(*tensor);
    }
}

template <class Type, Source source, int place, unsigned storages>
Type argument(const OpdockCall *call, [[maybe_unused]] OpResource *res) {
    using Value = typename Unwrapped<Type>::type;
    const Optional<Value> value = [&] {
        if constexpr (source == Source::attrs) {
            return attribute_at<Value>(call, place);
        } else {
            MXTensor *tensor = tensor_at(call, source, place);
            return view_of<Value>(
                tensor && (storage_bit(tensor->stype) & storages) ? tensor : nullptr, res);
        }
    }();
    if constexpr (std::is_same_v<Type, Value>) {
        return *value;
    } else {
        return value;
    }
}

} // namespace opdock::detail

#endif
