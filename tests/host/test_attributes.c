#include "support.h"

typedef struct Attrs {
    bool flag;
    int32_t mode;
    int64_t size;
    double rate;
    const char *label;
    const OpdockIntList *axes;
} Attrs;

static const OpdockAttrDef schema[] = {
    {OPDOCK_ATTR(Attrs, flag, BOOL), .default_value = "true"},
    {OPDOCK_ATTR(Attrs, mode, CHOICE), .choices = "sum|summit|max", .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, size, INT), .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, rate, FLOAT), .range = "[0, 1)", .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, label, STRING), .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, axes, INT_LIST), .range = "(-9,inf)", .flags = OPDOCK_ATTR_OPTIONAL},
};

static const void *seen;

static OpdockStatus remember(OpdockSetup *setup, OpResource *res) {
    seen = setup->attrs;
    return OPDOCK_OK;
}

static OpdockOpDef *op_with(const OpdockAttrDef *attrs, uint32_t count) {
    OpdockOpDef *op = &unary("dense...->dense...", copy_forward)->op;
    op->attrs = attrs;
    op->attrs_count = count;
    op->attrs_stride = sizeof *attrs;
    op->parseAttrs = remember;
    return op;
}

static const Attrs *parsed(const char *text) {
    bind_op(op_with(schema, COUNT_OF(schema)), text);
    return seen;
}

static void defaults_and_unset_values_are_as_documented(void **state) {
    const Attrs *attrs = parsed("");
    assert_true(attrs->flag && attrs->mode == -1 && attrs->size == OPDOCK_UNSET_INT);
    assert_true(isnan(attrs->rate) && !attrs->label && !attrs->axes);
}

static void every_type_is_parsed(void **state) {
    const Attrs *attrs =
        parsed("flag=False mode=summit size=-9223372036854775807 rate=25e-2 label=a=\"b\"");
    assert_true(!attrs->flag && attrs->mode == 1 && attrs->size == -INT64_MAX &&
                attrs->rate == 0.25);
    assert_string_equal(attrs->label, "a=\"b\"");
    const char *const lists[] = {"axes=[3,-8]", "axes=(3,-8,)", "axes=3,-8"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const OpdockIntList *axes = parsed(lists[i])->axes;
        assert_true(axes->count == 2 && axes->items[0] == 3 && axes->items[1] == -8);
    }
    assert_int_equal(parsed("axes=[]")->axes->count, 0);
}

static void wrong_values_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"flag=yes", "test.op: attribute 'flag' must be true or false, not 'yes'"},
        {"mode=summ", "one of sum|summit|max"},
        {"mode=sum|summit", "one of"},
        {"size=1.5", "an integer"},
        {"size=", "an integer"},
        {"size=9223372036854775808", "an integer"},
        {"size=-9223372036854775808", "an integer"},
        {"rate=0,5", "a number"},
        {"rate=nan", "a number"},
        {"rate=1e999", "a number"},
        {"rate=1", "must lie in [0, 1)"},
        {"rate=-1e-300", "must lie in"},
        {"axes=[1,-9]", "must lie in"},
        {"axes=[1,2)", "a list of integers"},
        {"axes=[1,,2]", "a list of integers"},
        {"axes=[99999999999999999999]", "a list of integers"},
        {"flag", "name=value"},
        {"size=1 size=1", "given twice"},
    };
    OpdockPlugin *plugin = NULL;
    OK(try_register(op_with(schema, COUNT_OF(schema)), &plugin));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FAILS(try_bind(plugin, cases[i][0], NULL), OPDOCK_INVALID, cases[i][1]);
    }
    FAILS(try_bind(plugin, "lable=x", NULL), OPDOCK_NOT_FOUND, "did you mean 'label'?");
    const OpdockAttrDef required = {OPDOCK_ATTR(Attrs, rate, FLOAT)};
    OK(try_register(op_with(&required, 1), &plugin));
    FAILS(try_bind(plugin, "", NULL), OPDOCK_INVALID, "attribute 'rate' is required");
}

static void wrong_schemas_are_refused(void **state) {
    static const struct {
        OpdockAttrDef attrs[2];
        const char *text;
    } cases[] = {
        {{{OPDOCK_ATTR(Attrs, mode, INT)}}, "its field has 4 bytes, but must be of type int64_t"},
        {{{OPDOCK_ATTR(Attrs, size, FLOAT)}}, "its field must be of type double"},
        {{{OPDOCK_ATTR(Attrs, rate, INT)}}, "its field must be of type int64_t"},
        {{{.name = "a", .type = 7}}, "no attribute type 7"},
        {{{.name = "a", .type = OPDOCK_ATTR_INT, .field_size = 8, .field_offset = UINT32_MAX}},
         "outside its struct"},
        {{{OPDOCK_ATTR(Attrs, mode, CHOICE)}}, "distinct choices"},
        {{{OPDOCK_ATTR(Attrs, mode, CHOICE), .choices = "a|b|a"}}, "distinct choices"},
        {{{OPDOCK_ATTR(Attrs, size, INT), .range = "0..1"}}, "an interval"},
        {{{OPDOCK_ATTR(Attrs, size, INT), .range = "[1,2]", .default_value = "3"}},
         "default is not valid"},
        {{{OPDOCK_ATTR(Attrs, flag, BOOL), .flags = OPDOCK_ATTR_OPTIONAL}}, "not for a bool"},
        {{{"x", OPDOCK_ATTR_BOOL, 1, 0, 1, .flags = 0}}, "an input has the same name"},
        {{{OPDOCK_ATTR(Attrs, flag, BOOL)}, {"b", OPDOCK_ATTR_BOOL, 1, 0, 1, .flags = 0}},
         "overlaps that of 'flag'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FAILS(try_register(op_with(cases[i].attrs, cases[i].attrs[1].name ? 2 : 1), NULL),
              OPDOCK_BAD_PLUGIN, cases[i].text);
    }
}

static OpdockStatus set_arity(OpdockSetup *setup, OpResource *res) {
    const OpdockTextAttrs *attrs = seen = setup->attrs;
    if (attrs->count == 0) {
        return res->fail(res, OPDOCK_INVALID, "100% of inputs %s unknown");
    }
    setup->num_inputs = (uint32_t)strtol(attrs->values[0], NULL, 10);
    setup->input_flags[2] = OPDOCK_ARG_MUTATED;
    return OPDOCK_OK;
}

static void parse_attrs_reads_free_text_and_sets_the_arity(void **state) {
    OpdockOpDef *op = op_with(NULL, 0);
    op->flags = OPDOCK_OP_TEXT_ATTRS;
    op->parseAttrs = set_arity;
    OpdockPlugin *plugin = NULL;
    OK(try_register(op, &plugin));
    FAILS(try_bind(plugin, "", NULL), OPDOCK_INVALID, "test.op: 100% of inputs %s unknown");
    FAILS(try_bind(plugin, "n=65", NULL), OPDOCK_INVALID, "the limit is 64");

    OpdockBinding *binding = bind_plugin(plugin, "n=3 anything=");
    assert_string_equal(((const OpdockTextAttrs *)seen)->names[1], "anything");
    const OpdockOpDef *bound = opdock_binding_op(binding);
    assert_int_equal(bound->inputs_count, 3);
    assert_int_equal(OPDOCK_AT(bound, inputs, 1)->flags, OPDOCK_ARG_DIFFERENTIABLE);
    OpdockTensor *x = MATRIX(1, 1, 4);
    FAILS(forward(CALL(binding, x, x)), OPDOCK_INVALID, "input 'x2' is missing");
    FAILS(forward(CALL(binding, x, x, x)), OPDOCK_INVALID, "'x2' is written, but it overlaps");
    EQUAL(result(CALL(binding, x, x, MATRIX(1, 1, 0))), x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(defaults_and_unset_values_are_as_documented),
        TEST(every_type_is_parsed),
        TEST(wrong_values_are_refused),
        TEST(wrong_schemas_are_refused),
        TEST(parse_attrs_reads_free_text_and_sets_the_arity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
