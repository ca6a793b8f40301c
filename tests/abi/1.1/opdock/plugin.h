/* This header helps plugin authors; <opdock/abi.h> is the contract. Everything here is inline, so a
 * plugin links nothing and can do without it. A name that ends in an underscore is private. */
#ifndef OPDOCK_PLUGIN_H
#define OPDOCK_PLUGIN_H

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include <opdock/abi.h>
#include <opdock/detail/readers.h>
#include <opdock/detail/registry.h>
#include <opdock/detail/values.h>
#include <opdock/half.h>

#ifdef __cplusplus
#include <exception>
#include <new>
#include <type_traits>
#define OPDOCK_EXPORT extern "C" __attribute__((visibility("default")))
#define OPDOCK_IS_FLOATING_(field) std::is_floating_point<decltype(field)>::value
#else
#define OPDOCK_EXPORT __attribute__((visibility("default")))
#define OPDOCK_IS_FLOATING_(field) _Generic(field, float : 1, double : 1, default : 0)
#endif

/* Marks a function that CUDA kernels can call too. */
#ifdef __CUDACC__
#define OPDOCK_INLINE static inline __host__ __device__
#else
#define OPDOCK_INLINE static inline
#endif

/* ---- Descriptors --------------------------------------------------------------------------- */

/* Sets the three fields of a descriptor's list: OPDOCK_LIST(inputs, relu_inputs). */
#define OPDOCK_LIST(field, array)                                                                  \
    .field = (array), .field##_count = sizeof(array) / sizeof((array)[0]),                         \
    .field##_stride = sizeof((array)[0])

/* Sets an operator's kernels: OPDOCK_KERNELS({.forward = on_cpu}, {.device_type = ...}). */
#define OPDOCK_KERNELS(...) OPDOCK_ITEMS_(kernels, OpdockKernelDef, __VA_ARGS__)

/* Makes call->attrs point to your struct: OPDOCK_ATTRS(Attrs, rate, mode). Each field has the name
 * of a declared attribute, and the type that abi.h gives it; a choice may also be an enum. */
#define OPDOCK_ATTRS(Record, ...)                                                                  \
    OPDOCK_ITEMS_(attrs, OpdockAttrDef, OPDOCK_EACH_(OPDOCK_FIELD_, Record, __VA_ARGS__))

/* Adds an operator to the plugin, from any of its files. After the declaration, which abi.h
 * specifies, come other fields of OpdockOpDef:
 *
 *   OPDOCK_OP("scale(x: T[...] grad, by: float) -> y: T[...]; linear x; T: float32",
 *             OPDOCK_ATTRS(Attrs, by), OPDOCK_KERNELS({.forward = scale, .backward = unscale}));
 *
 * The linker lists the operators, in the order of the files and then of their lines. */
#define OPDOCK_OP(text, ...)                                                                       \
    OPDOCK_PARTIAL_BEGIN_                                                                          \
    OPDOCK_LISTED_("opdock_ops")                                                                   \
    static const OpdockOpDef OPDOCK_FRESH_(opdock_op_) = {OPDOCK_NO_ATTRS_ __VA_ARGS__,            \
                                                          .declaration = (text)};                  \
    OPDOCK_PARTIAL_END_

/* Defines, in one of its files, the plugin that holds every OPDOCK_OP. It needs ABI 1.1. */
#define OPDOCK_DEFINE_PLUGIN(plugin_name, plugin_version, plugin_doc)                              \
    OPDOCK_READER_(opdock_no_reader_, NULL, NULL, 0, NULL); /* so that the section exists */       \
    const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor,                   \
                                         const char **refusal) {                                   \
        static OpdockPluginDef opdock_def =                                                        \
            OPDOCK_PLUGIN_DEF_(OPDOCK_NEEDS_ABI_MINOR > 1 ? OPDOCK_NEEDS_ABI_MINOR : 1,            \
                               plugin_name, plugin_version, plugin_doc, __start_opdock_ops, 0);    \
        (void)abi_major, (void)abi_minor;                                                          \
        return opdock_check_readers_(opdock_count_ops_(&opdock_def, __stop_opdock_ops), refusal);  \
    }                                                                                              \
    OPDOCK_NOTHING_

/* Starts an OpdockAttrDef for a field of your struct: {OPDOCK_ATTR(Attrs, rate, FLOAT), ...}.
 * A double and an int64_t have the same size, so one given for the other gets the size 0, which the
 * host refuses. */
#define OPDOCK_ATTR(Record, field, TYPE)                                                           \
    .name = #field, .type = OPDOCK_ATTR_##TYPE, .record_size = sizeof(Record),                     \
    .field_offset = offsetof(Record, field),                                                       \
    .field_size =                                                                                  \
        sizeof(__typeof__(((Record *)0)->field)) *                                                 \
        (OPDOCK_IS_FLOATING_(((Record *)0)->field) == (OPDOCK_ATTR_##TYPE == OPDOCK_ATTR_FLOAT))

/* Declares hooks that another file defines, such as a .cu file (as extern "C"):
 * OpdockHookFunction relu_cuda, relu_backward_cuda; */
typedef OpdockStatus OpdockHookFunction(const OpdockCall *call, OpResource *res);

/* Define this before the #include if the plugin cannot work without something newer than 1.0.
 * OPDOCK_PLUGIN sees to that for the shape rules in its descriptors. */
#ifndef OPDOCK_NEEDS_ABI_MINOR
#define OPDOCK_NEEDS_ABI_MINOR 0
#endif

/* Define this before the #include to set OPDOCK_PLUGIN_HINT_ bits. Older hosts ignore hints. */
#ifndef OPDOCK_PLUGIN_HINTS
#define OPDOCK_PLUGIN_HINTS 0
#endif

OPDOCK_EXPORT const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor,
                                                   const char **refusal);

/* A 1.0 host ignores shape rules, so it must not get an operator that has nothing else. */
static inline bool opdock_needs_rules_(const OpdockPluginDef *def) {
    bool needs = false;
    for (uint32_t i = 0; i < def->ops_count; i++) {
        needs = needs || (def->ops[i].shapes && !def->ops[i].inferShape);
    }
    return needs;
}

/* This names no field, as C++17 cannot. */
#define OPDOCK_PLUGIN_DEF_(minor, plugin_name, plugin_version, plugin_doc, ops, count)             \
    {                                                                                              \
        sizeof(OpdockPluginDef), 0, OPDOCK_ABI_MAJOR, (minor), (plugin_name), (plugin_version),    \
            (plugin_doc), (ops), (count), sizeof((ops)[0]), OPDOCK_PLUGIN_HINTS                    \
    }

/* Defines the plugin's export from an array of OpdockOpDef, which a 1.0 host can load too. */
#define OPDOCK_PLUGIN(plugin_name, plugin_version, plugin_doc, op_array)                           \
    const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor,                   \
                                         const char **refusal) {                                   \
        static const OpdockPluginDef opdock_def =                                                  \
            OPDOCK_PLUGIN_DEF_(OPDOCK_NEEDS_ABI_MINOR, plugin_name, plugin_version, plugin_doc,    \
                               op_array, sizeof(op_array) / sizeof((op_array)[0]));                \
        static const OpdockPluginDef opdock_ruled_def =                                            \
            OPDOCK_PLUGIN_DEF_(1, plugin_name, plugin_version, plugin_doc, op_array,               \
                               sizeof(op_array) / sizeof((op_array)[0]));                          \
        (void)abi_major, (void)abi_minor, (void)refusal;                                           \
        return opdock_def.abi_minor == 0 && opdock_needs_rules_(&opdock_def) ? &opdock_ruled_def   \
                                                                             : &opdock_def;        \
    }

/* With these, parseAttrs gives a binding its own OpdockOpDef.linear, hints and shapes. They do
 * nothing in a 1.0 host, whose OpdockSetup has no such fields. */
static inline void opdock_set_linear(OpdockSetup *setup, const char *linear) {
    if (OPDOCK_HAS(setup, linear)) {
        setup->linear = linear;
    }
}

static inline void opdock_set_hints(OpdockSetup *setup, uint64_t hints) {
    if (OPDOCK_HAS(setup, hints)) {
        setup->hints = hints;
    }
}

static inline void opdock_set_shapes(OpdockSetup *setup, const char *shapes) {
    if (OPDOCK_HAS(setup, shapes)) {
        setup->shapes = shapes;
    }
}

/* ---- Failing ------------------------------------------------------------------------------- */

/* Calls res->fail() with a printf format. Say what was expected, what came, and what to do. */
__attribute__((format(printf, 3, 4))) static inline OpdockStatus
opdock_fail(OpResource *res, OpdockStatus code, const char *format, ...) {
    char message[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    (void)res->fail(res, code, message);
    return code;
}

#ifdef __cplusplus
/* Returns the status that work() returns, or the failure that it throws. */
template <typename Work> static OpdockStatus opdock_catch(OpResource *res, Work work) noexcept {
#ifdef __cpp_exceptions
    try {
        return work();
    } catch (const std::bad_alloc &) {
        return res->fail(res, OPDOCK_NO_MEMORY, "out of memory");
    } catch (const std::exception &exception) {
        return res->fail(res, OPDOCK_FAILED, exception.what());
    } catch (...) {
        return res->fail(res, OPDOCK_FAILED, "threw something that is not a std::exception");
    }
#else
    (void)res;
    return work();
#endif
}

/* Keeps a hook's exceptions from crossing into the host: .forward = opdock_guarded<my_forward>. */
template <auto hook, typename Subject, typename... Rest>
static OpdockStatus opdock_guarded(Subject subject, OpResource *res, Rest... rest) noexcept {
    return opdock_catch(res, [&] { return hook(subject, res, rest...); });
}

/* Runs res->parallel_for() on a lambda, body(begin, end, worker). The host calls the body, so the
 * hook's guard does not cover it. Here an exception in the body fails the call. */
template <typename Body>
static OpdockStatus opdock_parallel_for(OpResource *res, int64_t length, int64_t grain,
                                        const Body &body) noexcept {
    auto chunk = [&](int64_t begin, int64_t end, int32_t worker) {
        (void)opdock_catch(res, [&] { return (void)body(begin, end, worker), OPDOCK_OK; });
    };
    const OpdockLoopBody run = [](void *arg, int64_t begin, int64_t end, int32_t worker) {
        (*static_cast<decltype(chunk) *>(arg))(begin, end, worker);
    };
    return res->parallel_for(res, length, grain, run, &chunk);
}
#endif

/* ---- Threads ------------------------------------------------------------------------------- */

/* [loop-thread] This is a body for opdock_parallel(). Of the services it may use fail(). */
typedef void OpdockCallBody(const OpdockCall *call, OpResource *res, void *shared, int64_t begin,
                            int64_t end, int32_t worker);

typedef struct OpdockCallLoop_ {
    OpdockCallBody *body;
    const OpdockCall *call;
    OpResource *res;
    void *shared;
} OpdockCallLoop_;

static inline void opdock_run_chunk_(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const OpdockCallLoop_ *loop = (const OpdockCallLoop_ *)arg;
    loop->body(loop->call, loop->res, loop->shared, begin, end, worker);
}

/* Runs res->parallel_for() on a body that gets the call, and `shared`, such as scratch or NULL. */
static inline OpdockStatus opdock_parallel(const OpdockCall *call, OpResource *res, int64_t length,
                                           int64_t grain, OpdockCallBody *body, void *shared) {
    OpdockCallLoop_ loop = {body, call, res, shared};
    return res->parallel_for(res, length, grain, opdock_run_chunk_, &loop);
}

/* ---- Shapes -------------------------------------------------------------------------------- */

typedef struct OpdockShapeText {
    char text[OPDOCK_MAX_RANK * 21];
} OpdockShapeText;

/* opdock_shape_text(x).text spells a shape for a message, such as "3x4", "?x4" or "a scalar". */
static inline OpdockShapeText opdock_shape_text(const MXTensor *tensor) {
    OpdockShapeText out = {"a scalar"};
    size_t used = 0;
    for (int32_t d = 0; d < tensor->ndim; d++) {
        const char *cross = d ? "x" : "";
        const size_t room = sizeof out.text - used;
        used +=
            (size_t)(tensor->shape[d] == OPDOCK_UNKNOWN
                         ? snprintf(out.text + used, room, "%s?", cross)
                         : snprintf(out.text + used, room, "%s%" PRId64, cross, tensor->shape[d]));
    }
    return out;
}

/* Returns whether two dimensions are known to differ. Inference should compare them with this. */
static inline bool opdock_sizes_differ(int64_t a, int64_t b) {
    return a != b && a != OPDOCK_UNKNOWN && b != OPDOCK_UNKNOWN;
}

static inline void opdock_set_matrix_shape(MXTensor *output, int64_t rows, int64_t columns) {
    output->ndim = 2;
    output->shape[0] = rows;
    output->shape[1] = columns;
}

/* ---- Elements ------------------------------------------------------------------------------ */

/* Returns how many elements one step along an axis of a dense tensor moves, which may be negative
 * or 0. It is right for any tensor in any host, so a kernel with `strided_inputs` needs no other
 * case: element (i, j) of x is value i * opdock_stride(x, 0) + j * opdock_stride(x, 1). */
static inline int64_t opdock_stride(const MXTensor *tensor, int32_t axis) {
    if (OPDOCK_HAS(tensor, strides) && tensor->strides) {
        return tensor->strides[axis];
    }
    int64_t stride = 1;
    for (int32_t d = axis + 1; d < tensor->ndim; d++) {
        stride *= tensor->shape[d];
    }
    return stride;
}

/* These read and write the value that lies i elements from the `data` of a tensor on the CPU. They
 * let one plain loop serve every dtype; <opdock/kernel.h> gives each a fast loop of its own. A
 * complex value reads as NaN. An integer is rounded toward zero and into its range, from NaN to 0.
 */
static inline double opdock_value(const MXTensor *tensor, int64_t i) {
    return tensor->dtype == OPDOCK_FLOAT32   ? (double)((const float *)tensor->data)[i]
           : tensor->dtype == OPDOCK_FLOAT64 ? ((const double *)tensor->data)[i]
                                             : opdock_other_value_(tensor->data, tensor->dtype, i);
}

static inline void opdock_set_value(const MXTensor *tensor, int64_t i, double value) {
    if (tensor->dtype == OPDOCK_FLOAT32) {
        ((float *)tensor->data)[i] = (float)value;
    } else if (tensor->dtype == OPDOCK_FLOAT64) {
        ((double *)tensor->data)[i] = value;
    } else {
        opdock_set_other_value_(tensor->data, tensor->dtype, i, value);
    }
}

/* These read and write element i of an array of OPDOCK_INT32 or OPDOCK_INT64. */
OPDOCK_INLINE int64_t opdock_index(const void *array, OpdockDType dtype, int64_t i) {
    return dtype == OPDOCK_INT32 ? ((const int32_t *)array)[i] : ((const int64_t *)array)[i];
}

OPDOCK_INLINE void opdock_set_index(void *array, OpdockDType dtype, int64_t i, int64_t value) {
    if (dtype == OPDOCK_INT32) {
        ((int32_t *)array)[i] = (int32_t)value;
    } else {
        ((int64_t *)array)[i] = value;
    }
}

/* ---- Random numbers ------------------------------------------------------------------------ */

typedef struct OpdockRandomBits {
    uint32_t word[4];
} OpdockRandomBits;

/* This is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Its 128 random bits depend only on
 * the key and a 128-bit counter, so they are the same on any device and in any order. */
OPDOCK_INLINE OpdockRandomBits opdock_philox(uint64_t key, uint64_t low, uint64_t high) {
    OpdockRandomBits x = {
        {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
    uint32_t key_low = (uint32_t)key;
    uint32_t key_high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)x.word[0] * 0xD2511F53U;
        const uint64_t second = (uint64_t)x.word[2] * 0xCD9E8D57U;
        x.word[0] = (uint32_t)(second >> 32) ^ x.word[1] ^ key_low;
        x.word[1] = (uint32_t)second;
        x.word[2] = (uint32_t)(first >> 32) ^ x.word[3] ^ key_high;
        x.word[3] = (uint32_t)first;
        key_low += 0x9E3779B9U;
        key_high += 0xBB67AE85U;
    }
    return x;
}

/* Returns number i of the key's sequence, uniform in [0, 1) with 53 random bits. */
OPDOCK_INLINE double opdock_uniform(uint64_t key, int64_t i) {
    const OpdockRandomBits bits = opdock_philox(key, (uint64_t)i, 0);
    return (double)((((uint64_t)bits.word[0] << 32) | bits.word[1]) >> 11) * 0x1p-53;
}

#endif
