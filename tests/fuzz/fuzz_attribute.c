/* An attribute's schema, and the text that it is bound to: "TYPE;choices;range;default;x=1;...".
 * An empty field is NULL, and a "?" after the type makes the attribute optional. What the host
 * accepts, and the value that it gives, must agree with the plain reading below. */
#include <math.h>

#include "target.h"

#define INTEGER "[[:space:]]*[-+]?[0-9]+ *"
#define ITEMS "(" INTEGER "(," INTEGER ")*,?)? *"

typedef union Field {
    bool flag;
    int64_t integer;
    double real;
    int32_t choice;
    const char *text;
    const OpdockIntList *list;
} Field;

static bool is_in_range(const char *range, long double value) {
    if (!range) {
        return true;
    }
    const double low = strtod(range + 1, NULL);
    const double high = strtod(strchr(range, ',') + 1, NULL);
    return (value > low || (value == low && *range == '[')) &&
           (value < high || (value == high && strchr(range, ']')));
}

/* A long double holds every 64-bit integer exactly. */
static bool is_allowed_integer(const OpdockAttrDef *attr, const char *text) {
    const long double value = strtold(text, NULL);
    return fabsl(value) <= INT64_MAX && is_in_range(attr->range, value);
}

static const char *next_item(const char *item) {
    return strpbrk(item + strspn(item, "+-0123456789"), "+-0123456789");
}

static const char *first_item(const char *list) {
    return strpbrk(list, "+-0123456789");
}

static int32_t place_of(const char *choices, const char *text) {
    char *copy = strdup(choices);
    int32_t found = -1;
    int32_t place = 0;
    for (char *rest = copy; rest; place++) {
        found = strcmp(strsep(&rest, "|"), text) == 0 ? place : found;
    }
    free(copy);
    return found;
}

static bool is_valid(const OpdockAttrDef *attr, const char *text) {
    switch (attr->type) {
    case OPDOCK_ATTR_BOOL:
        return MATCHES(text, "0|1|[tT][rR][uU][eE]|[fF][aA][lL][sS][eE]");
    case OPDOCK_ATTR_INT:
        return MATCHES(text, INTEGER) && is_allowed_integer(attr, text);
    case OPDOCK_ATTR_FLOAT: {
        char *end = NULL;
        const double value = strtod(text, &end);
        return end != text && MATCHES(end, " *") && (isfinite(value) || strcasestr(text, "inf")) &&
               !isnan(value) && is_in_range(attr->range, value);
    }
    case OPDOCK_ATTR_CHOICE:
        return place_of(attr->choices, text) >= 0;
    case OPDOCK_ATTR_STRING:
        return true;
    default:
        for (const char *item = first_item(text); item; item = next_item(item)) {
            if (!is_allowed_integer(attr, item)) {
                return false;
            }
        }
        return MATCHES(text, "\\[" ITEMS "]|\\(" ITEMS "\\)|" ITEMS);
    }
}

static bool holds_list(const OpdockIntList *list, const char *text) {
    uint32_t count = 0;
    for (const char *item = first_item(text); item; item = next_item(item), count++) {
        EXPECT(count < list->count && list->items[count] == strtold(item, NULL));
    }
    return count == list->count;
}

/* NULL for `text` means unset. */
static bool holds(const OpdockAttrDef *attr, Field field, const char *text) {
    switch (attr->type) {
    case OPDOCK_ATTR_BOOL:
        return text && field.flag == (strchr("1tT", *text) != NULL);
    case OPDOCK_ATTR_INT:
        return field.integer == (text ? strtold(text, NULL) : OPDOCK_UNSET_INT);
    case OPDOCK_ATTR_FLOAT:
        return text ? field.real == strtod(text, NULL) : isnan(field.real);
    case OPDOCK_ATTR_CHOICE:
        return field.choice == (text ? place_of(attr->choices, text) : -1);
    case OPDOCK_ATTR_STRING:
        return text ? strcmp(field.text, text) == 0 : !field.text;
    default:
        return text ? holds_list(field.list, text) : !field.list;
    }
}

static OpdockStatus copy_field(OpdockSetup *setup, OpResource *res) {
    memcpy(setup->user, setup->attrs, sizeof(Field));
    return OPDOCK_OK;
}

static const char *next_field(char **rest) {
    const char *field = strsep(rest, ";");
    return field && *field ? field : NULL;
}

static OpdockAttrDef read_schema(char **rest) {
    static const uint32_t sizes[] = {1, 8, 8, 4, 8, 8};
    const char *type = next_field(rest) ?: "";
    const int32_t place = place_of("BOOL|INT|FLOAT|CHOICE|STRING|INT_LIST|"
                                   "BOOL?|INT?|FLOAT?|CHOICE?|STRING?|INT_LIST?",
                                   type);
    OpdockAttrDef attr = {.name = "x", .record_size = sizeof(Field)};
    if (place >= 0) {
        attr.type = OPDOCK_ATTR_BOOL + place % 6;
        attr.field_size = sizes[place % 6];
        attr.flags = place < 6 ? 0 : OPDOCK_ATTR_OPTIONAL;
    }
    attr.choices = next_field(rest);
    attr.range = next_field(rest);
    attr.default_value = next_field(rest);
    return attr;
}

static void bind_to(OpdockPlugin *plugin, const OpdockAttrDef *attr, const Field *field,
                    char *rest) {
    const char *given[2 * OPDOCK_MAX_ARGS];
    size_t count = 0;
    while (rest && count < sizeof given / sizeof *given) {
        given[count++] = strsep(&rest, ";");
    }
    const bool is_named = count == 1 && strncmp(*given, "x=", 2) == 0;
    const char *text = is_named ? *given + 2 : attr->default_value;
    const bool is_sound = (is_named || count == 0) &&
                          (text ? is_valid(attr, text) : attr->flags == OPDOCK_ATTR_OPTIONAL);
    OpdockBinding *binding = NULL;
    OpdockError error;
    const OpdockStatus status = opdock_bind(plugin, "op", given, count, &binding, &error);
    EXPECT(is_sound == (status == OPDOCK_OK));
    EXPECT(is_sound ? holds(attr, *field, text)
                    : error.code == status && strstr(error.message, "attribute"));
    opdock_binding_release(binding);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const OpdockKernelDef kernels[] = {{.signature = "->", .forward = do_nothing}};
    char *text = strndup((const char *)data, size);
    char *rest = text;
    Field field;
    const OpdockAttrDef attrs[] = {read_schema(&rest)};
    const OpdockOpDef op = {.name = "op",
                            .user = &field,
                            OPDOCK_LIST(attrs, attrs),
                            OPDOCK_LIST(kernels, kernels),
                            .parseAttrs = copy_field};
    OpdockPlugin *plugin = NULL;
    OpdockError error;
    if (register_op(&op, &plugin, &error) == OPDOCK_OK) {
        EXPECT(!attrs->default_value || is_valid(attrs, attrs->default_value));
        bind_to(plugin, attrs, &field, rest);
    } else {
        EXPECT(error.code == OPDOCK_BAD_PLUGIN && strstr(error.message, "attribute 'x'"));
    }
    opdock_plugin_release(plugin);
    free(text);
    return 0;
}
