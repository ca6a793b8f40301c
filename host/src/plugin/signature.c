#include "signature.h"

#include <string.h>

#include "base/error.h"
#include "base/names.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct Parser {
    const char *text;
    const char *next;
    OpdockError *error;
    bool met_unknown;
} Parser;

static bool take(Parser *parser, const char *token) {
    parser->next += strspn(parser->next, " ");
    const size_t length = strlen(token);
    if (strncmp(parser->next, token, length) != 0) {
        return false;
    }
    parser->next += length;
    return true;
}

static OpdockStatus expected(const Parser *parser, const char *what) {
    return FAIL(parser->error, OPDOCK_BAD_PLUGIN, "expected %s at column %td of \"%s\"", what,
                parser->next - parser->text + 1, parser->text);
}

static uint32_t storage_bit(const char *name) {
    const OpdockStorage stype = opdock_storage_named(name);
    return stype < 0 ? 0 : 1U << stype;
}

static OpdockStatus parse_set(Parser *parser, bool of_dtypes, uint32_t *set) {
    if (take(parser, "*")) {
        *set = of_dtypes ? DTYPES_OF_ABI_1_0 : STORAGES_OF_ABI_1_0;
        return OPDOCK_OK;
    }
    do {
        (void)take(parser, "");
        const size_t length = strspn(parser->next, NAME_CHARACTERS);
        if (length == 0) {
            return expected(parser, of_dtypes ? "a dtype" : "a storage type");
        }
        char name[64] = ""; /* one that is cut short here is unknown either way */
        (void)strncat(name, parser->next, length < sizeof name ? length : sizeof name - 1);
        parser->next += length;
        const uint32_t bit = of_dtypes ? dtype_bit(opdock_dtype_named(name)) : storage_bit(name);
        if (!bit && !parser->met_unknown) {
            parser->met_unknown = true;
            error_set(parser->error, OPDOCK_UNSUPPORTED, "this host knows no %s '%s'",
                      of_dtypes ? "dtype" : "storage type", name);
        }
        *set |= bit;
    } while (take(parser, "|"));
    return OPDOCK_OK;
}

static OpdockStatus parse_list(Parser *parser, ArgList *list) {
    if (take(parser, "") && (!*parser->next || *parser->next == '-')) {
        return OPDOCK_OK;
    }
    do {
        if (list->count == OPDOCK_MAX_ARGS) {
            return expected(parser, "no more than 64 arguments");
        }
        ArgTypes *types = &list->types[list->count++];
        OPDOCK_TRY(parse_set(parser, false, &types->storages));
        if (take(parser, ":")) {
            OPDOCK_TRY(parse_set(parser, true, &types->dtypes));
        }
    } while (take(parser, ","));
    list->repeats = take(parser, "...");
    return OPDOCK_OK;
}

static OpdockStatus parse_end(Parser *parser) {
    return take(parser, "") && *parser->next ? expected(parser, "the end") : OPDOCK_OK;
}

OpdockStatus signature_parse(const OpdockKernelDef *kernel, Signature *signature,
                             OpdockError *error) {
    *signature = (Signature){0};
    if (!kernel->signature) {
        return FAIL(error, OPDOCK_BAD_PLUGIN, "it has no signature, such as \"csr,dense->dense\"");
    }
    Parser parser = {.text = kernel->signature, .next = kernel->signature, .error = error};
    OPDOCK_TRY(parse_list(&parser, &signature->inputs));
    if (!take(&parser, "->")) {
        return expected(&parser, "\"->\"");
    }
    OPDOCK_TRY(parse_list(&parser, &signature->outputs));
    OPDOCK_TRY(parse_end(&parser));

    parser.text = parser.next = kernel->dtypes ?: "*";
    OPDOCK_TRY(parse_set(&parser, true, &signature->shared_dtypes));
    OPDOCK_TRY(parse_end(&parser));
    return parser.met_unknown ? OPDOCK_UNSUPPORTED : OPDOCK_OK;
}

uint32_t opdock_kernel_allows(const OpdockKernelDef *kernel, uint32_t side, uint32_t position,
                              OpdockStorage stype, OpdockDType dtype) {
    Signature signature;
    if (!opdock_storage_name(stype) || signature_parse(kernel, &signature, NULL) != OPDOCK_OK) {
        return 0;
    }
    const ArgTypes types =
        arg_list_at(side == OPDOCK_OUTPUT ? &signature.outputs : &signature.inputs, position);
    if (!(types.storages >> stype & 1) ||
        !((types.dtypes ?: signature.shared_dtypes) & dtype_bit(dtype))) {
        return 0;
    }
    return types.dtypes ? OPDOCK_OWN_DTYPE : OPDOCK_SHARED_DTYPE;
}
