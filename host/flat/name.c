#include "name.h"

#include <stdlib.h>
#include <string.h>

#include "version.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define WORD DIGITS LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static OpdockStatus expected(const char *what, const char *found, OpdockError *error) {
    return *found ? FLAT_FAIL(error, OPDOCK_INVALID, "expected %s at '%s'", what,
                              flat_excerpt(found, strlen(found)).text)
                  : FLAT_FAIL(error, OPDOCK_INVALID, "expected %s, but found nothing", what);
}

/* ---- Scanning: each function moves the text past what it read ------------------------------ */

static bool scan(const char **text, const char *literal) {
    const size_t length = strlen(literal);
    const bool found = strncmp(*text, literal, length) == 0;
    *text += found ? length : 0;
    return found;
}

static bool scan_number(const char **text, int64_t *number) {
    const size_t length = strspn(*text, DIGITS);
    *number = 0;
    for (size_t i = 0; i < length; i++) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, (*text)[i] - '0', number)) {
            return false;
        }
    }
    *text += length;
    return length > 0;
}

/* ---- Inputs and outputs -------------------------------------------------------------------- */

bool flat_input_word(const char *text, size_t length, FlatWord *word) {
    static const struct {
        const char *text;
        FlatForm form;
        OpdockStorage stype;
    } words[] = {
        {"none", FORM_NONE, OPDOCK_DENSE},
        {"dense", FORM_DENSE, OPDOCK_DENSE},
        {"row_sparse", FORM_SPARSE, OPDOCK_ROW_SPARSE},
        {"csr", FORM_SPARSE, OPDOCK_CSR},
        {"csc", FORM_SPARSE, OPDOCK_CSC},
        {"csr_graph", FORM_GRAPH, OPDOCK_CSR},
        {"csc_graph", FORM_GRAPH, OPDOCK_CSC},
    };
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strlen(words[i].text) == length && memcmp(words[i].text, text, length) == 0) {
            *word = (FlatWord){.form = words[i].form, .stype = words[i].stype, .ndim = -1};
            return true;
        }
    }
    return false;
}

static OpdockStatus parse_input(const char **text, FlatWord *word, OpdockError *error) {
    const size_t length = strspn(*text, WORD);
    if (!flat_input_word(*text, length, word)) {
        return expected("none, dense, row_sparse, csr, csc, csr_graph or csc_graph", *text, error);
    }
    *text += length;
    return OPDOCK_OK;
}

static OpdockStatus parse_sizes(const char **text, FlatWord *word, OpdockError *error) {
    for (word->ndim = 0; !scan(text, "]"); word->ndim++) {
        if (word->ndim == OPDOCK_MAX_RANK || (word->ndim && !scan(text, ","))) {
            return expected(word->ndim == OPDOCK_MAX_RANK ? "']' after 8 sizes" : "',' or ']'",
                            *text, error);
        }
        word->shape[word->ndim] = OPDOCK_UNKNOWN;
        if (!scan(text, "?") && !scan_number(text, &word->shape[word->ndim])) {
            return expected("a size of 63 bits or '?'", *text, error);
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus parse_type(const char **text, FlatWord *word, OpdockError *error) {
    char spelling[16] = "";
    const size_t length = strspn(*text, WORD);
    memcpy(spelling, *text, length < sizeof spelling ? length : 0);
    word->dtype = opdock_dtype_named(spelling);
    if (!word->dtype) {
        return expected("a dtype such as float32", *text, error);
    }
    *text += length;
    return scan(text, "[") ? parse_sizes(text, word, error) : OPDOCK_OK;
}

static OpdockStatus parse_output(const char **text, const FlatName *name, FlatWord *word,
                                 OpdockError *error) {
    const char *start = *text;
    if (scan(text, "like")) {
        int64_t input = 0;
        if (!scan_number(text, &input) || input >= name->num_inputs ||
            name->inputs[input].form != FORM_SPARSE) {
            return expected("'like' with the number of a csr, csc or row_sparse input", start,
                            error);
        }
        *word = (FlatWord){.form = FORM_LIKE,
                           .stype = name->inputs[input].stype,
                           .like = (uint32_t)input,
                           .ndim = -1};
    } else {
        *text += strspn(start, WORD);
        if (!flat_input_word(start, *text - start, word) || !flat_has_values(word)) {
            return expected("dense, row_sparse, csr, csc or like", start, error);
        }
    }
    return scan(text, ":") ? parse_type(text, word, error) : OPDOCK_OK;
}

/* Reads one of the two lists, unless it is empty. */
static OpdockStatus parse_list(const char **text, FlatName *name, FlatWord *words, uint32_t *count,
                               uint32_t *arrays, OpdockError *error) {
    if (!**text || **text == '-') {
        return OPDOCK_OK;
    }
    do {
        if (*count == OPDOCK_MAX_ARGS) {
            return expected("at most 64 inputs and 64 outputs", *text, error);
        }
        FlatWord *word = &words[*count];
        OPDOCK_TRY(count == &name->num_inputs ? parse_input(text, word, error)
                                              : parse_output(text, name, word, error));
        word->first = *arrays;
        *arrays += flat_has_values(word) + flat_pattern_arrays(word);
        ++*count;
    } while (scan(text, ","));
    return OPDOCK_OK;
}

static OpdockStatus parse_signature(const char *text, FlatName *name, OpdockError *error) {
    OPDOCK_TRY(
        parse_list(&text, name, name->inputs, &name->num_inputs, &name->input_arrays, error));
    if (!scan(&text, "->")) {
        return expected("'->' after the inputs", text, error);
    }
    name->outputs = name->inputs + name->num_inputs;
    OPDOCK_TRY(
        parse_list(&text, name, name->outputs, &name->num_outputs, &name->output_arrays, error));
    return *text ? expected("',' or a space after an output", text, error) : OPDOCK_OK;
}

/* ---- Items --------------------------------------------------------------------------------- */

static int hex_digit(char digit) {
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    const char *found = digit ? strchr(digits, digit) : NULL;
    return found ? (int)(found - digits) % 16 : -1;
}

/* Decodes "name=value" in place. */
static OpdockStatus parse_attribute(char *item, FlatName *name, OpdockError *error) {
    const bool is_variable = *item == '?';
    item += is_variable;
    const char *equals = strchr(item, '=');
    if (!equals || equals == item || *item == '?' || *item == '+') {
        return expected("an item such as name=value", item, error);
    }
    if (name->num_attrs == OPDOCK_MAX_ARGS) {
        return expected("at most 64 attributes", item, error);
    }
    char *to = item;
    for (const char *from = item; *from; from++) {
        int byte = (unsigned char)*from;
        if (byte == '%') {
            const int high = hex_digit(from[1]);
            const int low = high < 0 ? -1 : hex_digit(from[2]);
            byte = low < 0 ? 0 : 16 * high + low;
            if (byte == 0 || (byte == '=' && from < equals)) {
                return expected("%XX for a byte that an attribute may hold", from, error);
            }
            from += 2;
        }
        *to++ = (char)byte;
    }
    *to = '\0';
    name->variables |= (uint64_t)is_variable << name->num_attrs;
    name->attrs[name->num_attrs++] = item;
    return OPDOCK_OK;
}

static OpdockStatus parse_bits(const char *item, const FlatWord *words, uint32_t count,
                               FlatBits *bits, OpdockError *error) {
    const char *text = strchr(item, '=') + 1;
    if (bits->is_given) {
        return expected("each item only once", item, error);
    }
    if (strspn(text, "01") != count || text[count]) {
        return FLAT_FAIL(error, OPDOCK_INVALID, "expected %u bits, each 0 or 1, at '%s'", count,
                         flat_excerpt(item, strlen(item)).text);
    }
    bits->is_given = true;
    for (uint32_t i = 0; i < count; i++) {
        if (text[i] == '1' && !flat_has_values(&words[i])) {
            return expected("0 for an input that is absent or a graph", item, error);
        }
        bits->set |= (uint64_t)(text[i] == '1') << i;
    }
    return OPDOCK_OK;
}

static OpdockStatus parse_option(const char *item, FlatName *name, OpdockError *error) {
    const char *rest = item;
    if (scan(&rest, "+grads=")) {
        return parse_bits(item, name->outputs, name->num_outputs, &name->grads, error);
    }
    if (scan(&rest, "+tangents=")) {
        return parse_bits(item, name->inputs, name->num_inputs, &name->tangents, error);
    }
    if (scan(&rest, "+wanted=")) {
        return parse_bits(item, name->inputs, name->num_inputs, &name->wanted, error);
    }
    if (scan(&rest, "+local=")) {
        if (name->local || !*rest || rest[strspn(rest, WORD)]) {
            return expected("one +local, with letters, digits and '_'", item, error);
        }
        name->local = rest;
        return OPDOCK_OK;
    }
    bool *flag = strcmp(item, "+fallback") == 0 ? &name->fallback : NULL;
    flag = strcmp(item, "+copy") == 0 ? &name->copy : flag;
    if (!flag || *flag) {
        return expected(flag ? "each item only once"
                             : "+fallback, +copy, +local=, +grads=, +tangents= or +wanted= (any "
                               "other needs a later release of opdock)",
                        item, error);
    }
    *flag = true;
    return OPDOCK_OK;
}

/* ---- The whole ----------------------------------------------------------------------------- */

/* A plugin's own name may have dots, but an operator's has none. */
static OpdockStatus parse_operator(char *text, FlatName *name, OpdockError *error) {
    char *dot = strrchr(text, '.');
    if (!dot || dot == text || text[strspn(text, WORD ".-")] || !dot[1] ||
        dot[1 + strspn(dot + 1, WORD)]) {
        return expected("plugin.operator", text, error);
    }
    *dot = '\0';
    name->plugin = text;
    name->op = dot + 1;
    return OPDOCK_OK;
}

static OpdockStatus parse_words(char *rest, FlatName *name, OpdockError *error) {
    OPDOCK_TRY(parse_operator(strsep(&rest, " "), name, error));
    name->version = strsep(&rest, " ") ?: "";
    if (!flat_version_is_valid(name->version)) {
        return expected("a version such as 1.4.0", name->version, error);
    }
    OPDOCK_TRY(parse_signature(strsep(&rest, " ") ?: "", name, error));
    for (char *item = NULL; (item = strsep(&rest, " "));) {
        OPDOCK_TRY(*item == '+' ? parse_option(item, name, error)
                                : parse_attribute(item, name, error));
    }
    return name->grads.is_given == name->wanted.is_given
               ? OPDOCK_OK
               : FLAT_FAIL(error, OPDOCK_INVALID,
                           "it must have both +grads and +wanted, or neither");
}

OpdockStatus flat_parse(const char *text, size_t length, FlatName *name, OpdockError *error) {
    size_t room = 2; /* Each list has one more word than commas. */
    for (size_t i = 0; i < length; i++) {
        room += text[i] == ',' && room < 2 * (size_t)OPDOCK_MAX_ARGS;
    }
    FlatWord *words = calloc(1, room * sizeof *words + 2 * (length + 1));
    *name = (FlatName){.length = length, .inputs = words, .memory = words};
    if (!words) {
        return flat_no_memory(error);
    }
    char *whole = memcpy(words + room, text, length);
    char *pieces = memcpy(whole + length + 1, text, length);
    name->text = whole;
    return FLAT_WITHIN(strlen(whole) == length
                           ? parse_words(pieces, name, error)
                           : FLAT_FAIL(error, OPDOCK_INVALID, "it has a zero byte"),
                       error, "the name '%s' is malformed: ", flat_excerpt(text, length).text);
}
