/* Each OPDOCK_OP is an element of one array, the section "opdock_ops", which the linker gathers
 * from all the files of a plugin. */
#ifndef OPDOCK_DETAIL_REGISTRY_H
#define OPDOCK_DETAIL_REGISTRY_H

#include <stdbool.h>

#include <opdock/abi.h>
#include <opdock/detail/macros.h>

/* ---- The section --------------------------------------------------------------------------- */

#ifdef __has_attribute
#if __has_attribute(retain) /* lld's --gc-sections would drop it */
#define OPDOCK_RETAIN_ retain
#endif
#if __has_attribute(no_reorder) /* gcc would reverse a file's operators when it optimises */
#define OPDOCK_IN_ORDER_ no_reorder
#endif
#endif
#ifndef OPDOCK_RETAIN_
#define OPDOCK_RETAIN_ unused
#endif
#ifndef OPDOCK_IN_ORDER_
#define OPDOCK_IN_ORDER_ unused
#endif

/* A compiler would align a large object further, and so leave gaps. glibc defines __attribute__
 * away for tcc, but not the shorter spelling. */
#define OPDOCK_LISTED_(list)                                                                       \
    __attribute((section(list), aligned(sizeof(void *)), used, OPDOCK_RETAIN_, OPDOCK_IN_ORDER_))

#ifdef __cplusplus
extern "C" {
#endif
extern const OpdockOpDef __start_opdock_ops[] __attribute__((visibility("hidden")));
extern const OpdockOpDef __stop_opdock_ops[] __attribute__((visibility("hidden")));
#ifdef __cplusplus
}
#endif

/* The count is no constant, so the first caller stores it. Several threads may be the first. */
static inline const OpdockPluginDef *opdock_count_ops_(OpdockPluginDef *def,
                                                       const OpdockOpDef *end) {
    const uint32_t count = (uint32_t)(((uintptr_t)end - (uintptr_t)def->ops) / sizeof *end);
#ifdef __GNUC__
    if (__atomic_load_n(&def->ops_count, __ATOMIC_ACQUIRE) == 0) {
        (void)__sync_bool_compare_and_swap(&def->ops_count, 0, count);
    }
#else
    def->ops_count = count;
#endif
    return def;
}

/* ---- Initialisers -------------------------------------------------------------------------- */

#ifdef __cplusplus
/* C++ warns of each field that a designated initialiser leaves zero. */
#define OPDOCK_PARTIAL_BEGIN_                                                                      \
    _Pragma("GCC diagnostic push")                                                                 \
        _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"")
#define OPDOCK_PARTIAL_END_ _Pragma("GCC diagnostic pop") OPDOCK_NOTHING_
#define OPDOCK_NO_ATTRS_
#define OPDOCK_ARRAY_(Type, ...) (__extension__(const Type[]){__VA_ARGS__})
#else
/* OPDOCK_ATTRS overrides this. Without it, the host refuses an operator that has attributes, whose
 * kernels would read them from wherever they supposed. */
#define OPDOCK_NO_ATTRS_ .attrs_stride = sizeof(OpdockAttrDef),
#ifdef __GNUC__
#define OPDOCK_PARTIAL_BEGIN_                                                                      \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Woverride-init\"")
#define OPDOCK_PARTIAL_END_ _Pragma("GCC diagnostic pop") OPDOCK_NOTHING_
#else
#define OPDOCK_PARTIAL_BEGIN_
#define OPDOCK_PARTIAL_END_ OPDOCK_NOTHING_
#endif
#define OPDOCK_ARRAY_(Type, ...) ((const Type[]){__VA_ARGS__})
#endif

#define OPDOCK_ITEMS_(field, Type, ...)                                                            \
    .field = OPDOCK_ARRAY_(Type, __VA_ARGS__),                                                     \
    .field##_count = sizeof(OPDOCK_ARRAY_(Type, __VA_ARGS__)) / sizeof(Type),                      \
    .field##_stride = sizeof(Type)

#define OPDOCK_ATTR_TYPES_                                                                         \
    "the field of an attribute must be a bool, an int64_t, a double (not a float), an int32_t or " \
    "enum for a choice, a const char * or a const OpdockIntList *"

#ifdef __cplusplus
#include <type_traits>

template <typename Field> constexpr uint32_t opdock_attr_type_() {
    constexpr uint32_t type =
        std::is_same<Field, bool>::value                                    ? OPDOCK_ATTR_BOOL
        : std::is_same<Field, int64_t>::value                               ? OPDOCK_ATTR_INT
        : std::is_same<Field, double>::value                                ? OPDOCK_ATTR_FLOAT
        : std::is_same<Field, int32_t>::value || std::is_enum<Field>::value ? OPDOCK_ATTR_CHOICE
        : std::is_same<Field, const char *>::value                          ? OPDOCK_ATTR_STRING
        : std::is_same<Field, const OpdockIntList *>::value                 ? OPDOCK_ATTR_INT_LIST
                                                                            : 0;
    static_assert(type != 0, OPDOCK_ATTR_TYPES_);
    return type;
}
#define OPDOCK_ATTR_TYPE_(field) opdock_attr_type_<decltype(field)>()
#else
/* clang-format off */
#define OPDOCK_ATTR_CODE_(field)                                                                   \
    _Generic(field, bool: OPDOCK_ATTR_BOOL, int64_t: OPDOCK_ATTR_INT, double: OPDOCK_ATTR_FLOAT,   \
             int32_t: OPDOCK_ATTR_CHOICE, uint32_t: OPDOCK_ATTR_CHOICE,                            \
             const char *: OPDOCK_ATTR_STRING, const OpdockIntList *: OPDOCK_ATTR_INT_LIST,       \
             default: 0)
/* clang-format on */
#ifdef __GNUC__
#define OPDOCK_ATTR_TYPE_(field)                                                                   \
    (OPDOCK_ATTR_CODE_(field) * sizeof(struct {                                                    \
         _Static_assert(OPDOCK_ATTR_CODE_(field), OPDOCK_ATTR_TYPES_);                             \
         char one;                                                                                 \
     }))
#else
#define OPDOCK_ATTR_TYPE_ OPDOCK_ATTR_CODE_ /* The host refuses the type 0. */
#endif
#endif

#define OPDOCK_FIELD_(Record, field, after)                                                        \
    {.name = #field,                                                                               \
     .type = OPDOCK_ATTR_TYPE_(((Record *)0)->field),                                              \
     .record_size = sizeof(Record),                                                                \
     .field_offset = offsetof(Record, field),                                                      \
     .field_size = sizeof(__typeof__(((Record *)0)->field))},

#endif
