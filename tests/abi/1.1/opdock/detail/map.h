/* A map is one call of an element-wise operator's formulas. It reads sources and writes targets,
 * and numbers both from the last, as OPDOCK_EACH_ does. */
#ifndef OPDOCK_DETAIL_MAP_H
#define OPDOCK_DETAIL_MAP_H

#include <string.h>

#include <opdock/detail/dispatch.h>

enum { OPDOCK_MOST_SOURCES_ = 16 };

/* The sources of forward are its inputs. Backward adds the output and its gradient. */
typedef struct OpdockMap_ OpdockMap_;

/* This is what one variant's formulas are. */
typedef struct OpdockFormulas_ {
    /* On the CPU, it writes the values from `begin` to `end` of each target, which are whole lines.
     */
    void (*run)(const OpdockMap_ *map, int64_t begin, int64_t end);
    const char *names; /* of the sources, with commas between them */
    const char *text;  /* of the expressions, with their macros expanded */
    int sources;
    bool is_backward;
} OpdockFormulas_;

struct OpdockMap_ {
    const OpdockFormulas_ *formulas;
    const void *attrs;
    int64_t item_bytes;
    int targets;
    void *from[OPDOCK_MOST_SOURCES_];
    void *to[OPDOCK_MOST_SOURCES_]; /* NULL if not wanted */
};

/* This is the dtype of a dense tensor, and no dtype for any other. */
OPDOCK_ALWAYS_ uint64_t opdock_dense_dtype_(const MXTensor *tensor) {
    return tensor->dtype | (uint64_t)(uint32_t)tensor->stype << 32;
}

/* Returns whether a map can use the tensor, if there is one. */
static inline bool opdock_take_(const OpdockCall *call, const MXTensor *tensor, void **data) {
    *data = tensor ? tensor->data : NULL;
    return !tensor || (opdock_dense_dtype_(tensor) == call->dtype && !tensor->strides &&
                       tensor->count == call->outputs[0]->count);
}

static inline bool opdock_plan_map_(const OpdockCall *call, OpdockMap_ *map) {
    const bool backward = map->formulas->is_backward;
    const int inputs = (int)call->num_inputs;
    if ((call->input_grads != NULL) != backward || call->num_outputs != 1 ||
        inputs + 2 * backward != map->formulas->sources) {
        return false;
    }
    map->attrs = call->attrs;
    map->item_bytes = OPDOCK_DTYPE_BYTES(call->dtype);
    map->targets = backward ? inputs : 1;
    bool fits = opdock_take_(call, call->outputs[0], backward ? &map->from[1] : &map->to[0]) &&
                (!backward || opdock_take_(call, call->output_grads[0], &map->from[0]));
    for (int i = 0; fits && i < inputs; i++) {
        fits = opdock_take_(call, call->inputs[i], &map->from[map->formulas->sources - 1 - i]) &&
               (!backward || opdock_take_(call, call->input_grads[i], &map->to[inputs - 1 - i]));
    }
    return fits;
}

static inline bool opdock_is_in_word_(char c) {
    return c == '_' || (c & 0x80) || (c >= '0' && c <= '9') ||
           ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* Moves to the next word of a text, and returns its length, or 0 at the end. */
static inline size_t opdock_next_word_(const char **text) {
    while (**text && !opdock_is_in_word_(**text)) {
        ++*text;
    }
    size_t length = 0;
    while (opdock_is_in_word_((*text)[length])) {
        length++;
    }
    return length;
}

/* A source is a local variable, so an expression can read it only by its name. */
static inline bool opdock_mentions_(const char *text, const char *name, size_t length) {
    for (size_t found = 0; (found = opdock_next_word_(&text)) != 0; text += found) {
        if (found == length && memcmp(text, name, length) == 0) {
            return true;
        }
    }
    return false;
}

/* A source with no values must go unread. Another then stands in for it, so no loop has to ask.
 * The codes here and below are returned outright, since an analyser cannot follow opdock_fail(). */
static inline OpdockStatus opdock_fill_gaps_(OpdockMap_ *map, OpResource *res) {
    const OpdockFormulas_ *formulas = map->formulas;
    void *const stand_in = formulas->is_backward ? map->from[0] : map->to[0];
    const char *name = formulas->names;
    for (int s = formulas->sources - 1; s >= 0; s--) {
        const size_t length = opdock_next_word_(&name);
        if (!map->from[s] && (!stand_in || opdock_mentions_(formulas->text, name, length))) {
            (void)opdock_fail(res, OPDOCK_BAD_PLUGIN,
                              "a formula reads '%.*s', which has no values in this call; it must "
                              "not read an argument that is declared unread or optional",
                              (int)length, name);
            return OPDOCK_BAD_PLUGIN;
        }
        if (!map->from[s]) {
            map->from[s] = stand_in;
        }
        name += length;
    }
    return OPDOCK_OK;
}

OPDOCK_ALWAYS_ OpdockStatus opdock_open_map_(const OpdockCall *call, OpResource *res,
                                             const OpdockFormulas_ *formulas, OpdockMap_ *map) {
    OPDOCK_TRY(opdock_check_device_(call, res));
    map->formulas = formulas;
    if (!opdock_plan_map_(call, map)) {
        const int inputs = formulas->sources - 2 * formulas->is_backward;
        (void)opdock_fail(res, OPDOCK_BAD_PLUGIN,
                          "its formulas are for a %s with %d input%s and one output, all dense, "
                          "compact and of one size, with the dtype T; name every input, or use "
                          "OPDOCK_LOOP for one that is broadcast, strided or of another dtype",
                          formulas->is_backward ? "backward" : "forward", inputs,
                          inputs == 1 ? "" : "s");
        return OPDOCK_BAD_PLUGIN;
    }
    return call->outputs[0]->count ? opdock_fill_gaps_(map, res) : OPDOCK_OK;
}

/* ---- What the formulas of both devices share ----------------------------------------------- */

#define OPDOCK_TEXT_(...) #__VA_ARGS__

#define OPDOCK_LIST_READER_(name, attrs)                                                           \
    OPDOCK_APPLY_(OPDOCK_READER_OF_, name, OPDOCK_UNWRAP_ attrs)
#define OPDOCK_READER_OF_(name, Record, ...)                                                       \
    OPDOCK_PARTIAL_BEGIN_                                                                          \
    static const OpdockAttrDef name##_fields_[] = {                                                \
        OPDOCK_EACH_(OPDOCK_FIELD_, Record, __VA_ARGS__)};                                         \
    OPDOCK_READER_(name##_reader_, name, name##_fields_, OPDOCK_COUNT_(__VA_ARGS__),               \
                   "the formula '" #name "' reads attributes that its operator lacks; declare "    \
                   "them, and give the operator OPDOCK_ATTRS(" #Record ", " #__VA_ARGS__ ")");     \
    OPDOCK_PARTIAL_END_

#define OPDOCK_BIND_ATTR_(Record, field, after)                                                    \
    const __typeof__(OPDOCK_NUMBER_(((const Record *)0)->field)) field OPDOCK_UNUSED_ =            \
        OPDOCK_NUMBER_(((const Record *)opdock_attrs_)->field);
#define OPDOCK_BIND_ATTRS_(Record, ...) OPDOCK_EACH_(OPDOCK_BIND_ATTR_, Record, __VA_ARGS__)

#define OPDOCK_BACKWARD_MAP_(name, attrs, values, ...)                                             \
    OPDOCK_MAP_(name, true, attrs, values, __VA_ARGS__)                                            \
    OPDOCK_ASSERT_(OPDOCK_COUNT_ values == OPDOCK_COUNT_(__VA_ARGS__) + 2,                         \
                   "name the inputs, the output and its gradient, then give a formula per input")

#endif
