/* This parses kernel signatures, whose grammar is in <opdock/abi.h>. */
#pragma once

#include <stdbool.h>

#include <opdock/host.h>

typedef struct ArgTypes {
    uint32_t storages; /* 1 << OpdockStorage for each */
    uint32_t dtypes;   /* dtype_bit() of each; 0 for the dtype that such arguments share */
} ArgTypes;

typedef struct ArgList {
    uint32_t count;
    bool repeats;
    ArgTypes types[OPDOCK_MAX_ARGS];
} ArgList;

typedef struct Signature {
    ArgList inputs;
    ArgList outputs;
    uint32_t shared_dtypes;
} Signature;

/* OPDOCK_UNSUPPORTED means that it is well formed, but has a name that this host does not know. */
OpdockStatus signature_parse(const OpdockKernelDef *kernel, Signature *signature,
                             OpdockError *error);

/* Returns whether the list can stand for that many arguments. */
static inline bool arg_list_fits(const ArgList *list, uint32_t count) {
    return list->repeats ? count + 1 >= list->count : count == list->count;
}

static inline ArgTypes arg_list_at(const ArgList *list, uint32_t position) {
    return position < list->count ? list->types[position]
           : list->repeats        ? list->types[list->count - 1]
                                  : (ArgTypes){0};
}
