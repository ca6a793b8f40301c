/* A formula says which fields of call->attrs it reads, in the section "opdock_readers". The plugin
 * refuses to load if an operator that uses the formula does not fill them all. */
#ifndef OPDOCK_DETAIL_READERS_H
#define OPDOCK_DETAIL_READERS_H

#include <string.h>

#include <opdock/detail/registry.h>

typedef struct OpdockReader_ {
    OpdockHook hook;
    const OpdockAttrDef *fields;
    size_t count;
    const char *refusal;
} OpdockReader_;

#define OPDOCK_READER_(name, ...)                                                                  \
    OPDOCK_LISTED_("opdock_readers") static const OpdockReader_ name = {__VA_ARGS__}

#ifdef __cplusplus
extern "C" {
#endif
extern const OpdockReader_ __start_opdock_readers[] __attribute__((visibility("hidden")));
extern const OpdockReader_ __stop_opdock_readers[] __attribute__((visibility("hidden")));
#ifdef __cplusplus
}
#endif

static inline bool opdock_fills_(const OpdockOpDef *op, const OpdockAttrDef *field) {
    bool fills = false;
    for (uint32_t i = 0; i < op->attrs_count; i++) {
        const OpdockAttrDef *attr = &op->attrs[i];
        fills = fills || (attr->name && strcmp(attr->name, field->name) == 0 &&
                          attr->type == field->type && attr->field_offset == field->field_offset);
    }
    return fills;
}

static inline bool opdock_starves_(const OpdockOpDef *op, const OpdockReader_ *reader) {
    bool uses = false, lacks = false;
    for (uint32_t i = 0; i < op->kernels_count; i++) {
        uses = uses || op->kernels[i].forward == reader->hook ||
               op->kernels[i].backward == reader->hook;
    }
    for (size_t i = 0; uses && i < reader->count; i++) {
        lacks = lacks || !opdock_fills_(op, &reader->fields[i]);
    }
    return lacks;
}

static inline const OpdockPluginDef *opdock_check_readers_(const OpdockPluginDef *def,
                                                           const char **refusal) {
    const OpdockReader_ *reader = __start_opdock_readers;
    for (; (uintptr_t)reader < (uintptr_t)__stop_opdock_readers; reader++) {
        for (uint32_t i = 0; reader->hook && i < def->ops_count; i++) {
            if (opdock_starves_(&def->ops[i], reader)) {
                *refusal = reader->refusal;
                return NULL;
            }
        }
    }
    return def;
}

#endif
