/* Shape rules: what the parser refuses, what inputs are told, and what kernels are held to.
 * test_rule_arithmetic.py compares their sizes with Python's and NumPy's. */
#include "support.h"

typedef struct Attrs {
    int64_t k, dim;
    bool flip;
    int32_t mode;
    double rate;
    const OpdockIntList *stride;
} Attrs;

static const OpdockArgDef inputs[] = {{.name = "x"}, {.name = "w", .flags = OPDOCK_ARG_OPTIONAL}};
static const OpdockArgDef outputs[] = {{.name = "y"}, {.name = "z"}};
static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(Attrs, k, INT), .flags = OPDOCK_ATTR_OPTIONAL},
    {OPDOCK_ATTR(Attrs, dim, INT), .default_value = "0", .range = "[-3,1]"},
    {OPDOCK_ATTR(Attrs, flip, BOOL), .default_value = "false"},
    {OPDOCK_ATTR(Attrs, mode, CHOICE), .choices = "sum|max|0", .default_value = "sum"},
    {OPDOCK_ATTR(Attrs, rate, FLOAT), .default_value = "1"},
    {OPDOCK_ATTR(Attrs, stride, INT_LIST), .default_value = "[2,3]"},
};

static OpdockStatus do_nothing(const OpdockCall *call, OpResource *res) {
    return OPDOCK_OK;
}

/* An operator of x and perhaps w, with one output. */
static Unary *ruled(const char *rule) {
    Unary *u = unary("*...->*...", do_nothing);
    u->op = (OpdockOpDef){.name = "f",
                          OPDOCK_LIST(inputs, inputs),
                          OPDOCK_LIST(outputs, outputs),
                          OPDOCK_LIST(attrs, attrs),
                          .kernels = &u->kernel,
                          .kernels_count = 1,
                          .kernels_stride = sizeof u->kernel,
                          .shapes = rule};
    u->op.outputs_count = 1;
    return u;
}

/* Makes an outline from text such as "3x?" or "csr 3x4", which then has 5 values. */
static OpdockTensor *outline(const char *text) {
    if (!text) {
        return NULL;
    }
    int64_t shape[OPDOCK_MAX_RANK];
    MXTensor like = {.struct_size = sizeof like,
                     .shape = shape,
                     .count = 5,
                     .dtype = OPDOCK_FLOAT64,
                     .device_type = OPDOCK_CPU};
    if (strncmp(text, "csr ", 4) == 0) {
        like.stype = OPDOCK_CSR;
        text += 4;
    }
    for (; *text; text += strcspn(text, "x"), text += *text == 'x') {
        shape[like.ndim++] = *text == '?' ? OPDOCK_UNKNOWN : strtoll(text, NULL, 10);
    }
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_outline(host, &like, &tensor, &error));
    return keep(tensor);
}

static OpdockStatus infer(Call *call) {
    const OpdockStatus status = opdock_infer(call->binding, &call->invocation, &error);
    for (uint32_t i = 0; status == OPDOCK_OK && i < call->invocation.num_outputs; i++) {
        keep(call->outputs[i]);
    }
    return status;
}

typedef struct Example {
    const char *rule, *attrs, *x, *w, *outcome;
} Example;

static Call *call_of(const Example *example) {
    return CALL(bind_op(&ruled(example->rule)->op, example->attrs), outline(example->x),
                outline(example->w));
}

/* ---- Parsing ------------------------------------------------------------------------------- */

static void a_malformed_rule_is_refused_with_the_place(void **state) {
    static const char *const refusals[][2] = {
        {"", "character 1 of its shape rule, expected \",\" or \"->\""},
        {"[m],[n]", "character 8 of its shape rule, expected \",\" or \"->\": \"[m],[n]\""},
        {"[m n],[]->[]", "character 4 of its shape rule, expected \",\" or \"]\""},
        {"[m,],[]->[]", "character 4 of its shape rule, expected a size"},
        {"[m],[]->[m+]", "character 12 of its shape rule, expected a size"},
        {"[m],[]->[(m]", "expected \")\""},
        {"[m],[]->[min(m)]", "expected \",\""},
        {"[m],[]->[m] [m]", "character 13 of its shape rule, expected \";\" or the end"},
        {"[m],[]->[m];", "expected a size"},
        {"[m],[]->[m]; m % 2 == 0", "write = and not == for equality"},
        {"[m],[]->[m]; m", "expected one of = <= < >= >"},
        {"[m],[]->[mm]", "character 10 of its shape rule, 'mm' is no attribute, and no input"},
        {"[2*h],[]->[h]", "'h' is no attribute"},
        {"[m],[]->[*m]", "'m' names both a size and a group"},
        {"[m],[]->[...]", "'...' is no attribute"},
        {"[*a,*b],[]->[]", "character 5 of its shape rule, an input may have one group"},
        {"[m@dim,n@dim],[]->[]", "one group, or one on each side"},
        {"[m@rate],[]->[]", "expected an int attribute"},
        {"[~k],[]->[]", "expected a name that no attribute has"},
        {"[m],[]->[rate]", "attribute 'rate' is no int"},
        {"[m],[]->[stride]", "a place in the list"},
        {"[m],[]->[m] if m=1 else []", "no size may choose"},
        {"[m],[]->[m] if flip", "expected \"else\""},
        {"[m],[]->[m] if mode=mean else []", "expected one of sum|max|0"},
        {"[m],[]->[m] if x=coo else []", "expected a storage type"},
        {"[m],[]->[m] if dim else []", "expected \"=\""},
        {"[m],[]->[m] if rate else []", "expected a bool, int, choice or optional attribute"},
        {"[m],[]->like y", "expected the name of an input"},
        {"[m],like x->[]", "expected \"[\""},
        {"[?],[]->[]", "expected a size"},
        {"[m],[]->[_]", "expected a size"},
        {"[m],[]->[m<=3]", "'m' has an input's size already"},
        {"[m],[]->[u<=m,u<=m]", "'u' has a bound already"},
        {"[m],[]->[u<=m,u+1]", "only the kernel knows 'u'"},
        {"[m],[]->[a]; a=b; b=a", "'b' is no attribute, and no input or earlier fact gives it"},
        {"[m],[]->[99999999999999999999]", "fits in 64 bits"},
        {"[1,1,1,1,1,1,1,1,1,1,1],[]->[]", "more than 10 items"},
        {"[m]->[m]", "has 1 inputs and 1 outputs, but the operator has 2 and 1"},
        {"[m],[m]->", "has 2 inputs and 0 outputs"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        FAILS(try_register(&ruled(refusals[i][0])->op, NULL), OPDOCK_BAD_PLUGIN, refusals[i][1]);
        assert_non_null(strstr(error.message, "operator 'f': "));
    }
}

static void a_rule_has_limits(void **state) {
    char rule[3000] = "[m],[]->[";
    memset(rule + strlen(rule), '(', 1000);
    FAILS(try_register(&ruled(rule)->op, NULL), OPDOCK_BAD_PLUGIN, "nests more than 32 deep");
    memset(rule, ' ', sizeof rule - 1);
    FAILS(try_register(&ruled(rule)->op, NULL), OPDOCK_BAD_PLUGIN, "more than 2048 characters");

    /* Each definition doubles the last, which must not double the work. */
    int used = sprintf(rule, "[a0],[]->[a60]");
    for (int i = 1; i <= 60; i++) {
        used += sprintf(rule + used, ";a%d=a%d+a%d", i, i - 1, i - 1);
    }
    Call *call = call_of(&(Example){rule, "", .x = "0"});
    OK(infer(call));
    assert_int_equal(VIEW(call->outputs[0])->shape[0], 0);
    FAILS(infer(call_of(&(Example){rule, "", .x = "8"})), OPDOCK_INVALID, "a59+a59 does not fit");
    (void)sprintf(rule + used, ";b=1;c=1;d=1;e=1");
    FAILS(try_register(&ruled(rule)->op, NULL), OPDOCK_BAD_PLUGIN, "more than 64 names");
}

/* ---- Inference ----------------------------------------------------------------------------- */

#define PRODUCT "[inner,m?] if flip else [m?,inner], [inner,n?] -> [m?,n?]"
#define ALONG "[*before,n@dim,*after], [n] -> [*before,k,*after]"

static void a_rule_gives_the_shapes(void **state) {
    static const Example examples[] = {
        {PRODUCT, "", "3x4", "4x5", "3x5"},
        {PRODUCT, "flip=true", "4x3", "4", "3"},
        {PRODUCT, "", "4", "4x5", "5"},
        {PRODUCT, "", "4", "4", "a scalar"},
        {PRODUCT, "", "?x4", "?x5", "?x5"},
        {"[m?,n?], [n?,3] -> [m?,7,n?]", "", "2", "3", "2x7"},
        {"[m?,n?], [m?,3] -> [m?,7,n?]", "", "2", "3", "7x2"},
        {"[n], [n] -> like x", "", "?", "6", "6"},
        {"[2*n], [n] -> [n]", "", "6", "3", "3"},
        {ALONG, "k=9 dim=1", "2x3x4", "3", "2x9x4"},
        {ALONG, "k=9 dim=-1", "2x3x4", NULL, "2x3x9"},
        {"[n,...], [] -> [n,prod(...)]", "", "2x3x4", NULL, "2x12"},
        {"[h,v], [] -> [h/stride[0],v/stride[-1]]", "", "7x7", NULL, "3x2"},
        {"[m,n]{e}, [e,f] -> [n*f,e]", "", "csr 3x4", "?x2", "8x5"},
        {"[m,n]{e}, [] -> [e]", "", "3x4", NULL, "12"},
        {"[m], [n] -> [n if w else k if k else m]", "", "3", "4", "4"},
        {"[m], [n] -> [n if w else k if k else m]", "k=8", "3", NULL, "8"},
        {"[m], [n] -> [n if w else k if k else m]", "", "3", NULL, "3"},
        {"[...], [] -> [1] if mode=max|0 and not flip or rank(x)=2 else [2]", "mode=0", "3", NULL,
         "1"},
        {"[...], [] -> [1] if mode=max|0 and flip or rank(x)=2 else [2]", "mode=0", "3", NULL, "2"},
        {"[...], [] -> [1] if mode=max|0 and flip or rank(x)=2 else [2]", "", "3x3", NULL, "1"},
        {"[_,n]... -> [n,n] if x=csr|csc else []", "", "csr 3x4", "9x4", "4x4"},
        {"[n], [] -> [u<=n,u,?,<=2,n]", "", "3", NULL, "?x?x?x?x3"},
        {"[n], [] -> [<=n*n*n]", "", "4000000000", NULL, "?"},
        {"[n], [] -> [t]; h=n/2; t=h+1 if flip else h; t>0; n%2=0; n>=k if k", "", "4", NULL, "2"},
    };
    for (const Example *example = examples; example < examples + COUNT_OF(examples); example++) {
        Call *call = call_of(example);
        OK(infer(call));
        assert_string_equal(opdock_shape_text(VIEW(call->outputs[0])).text, example->outcome);
    }
}

static void a_refusal_names_the_inputs_and_what_was_expected(void **state) {
    static const Example examples[] = {
        {PRODUCT, "", "3x4", "3x2",
         "test.f: x is 3x4 but w is 3x2; axis 1 of x (4) must match axis 0 of w (3), since both "
         "are 'inner' (did you mean flip=true?)"},
        {PRODUCT, "", "3x4", "4x2x2", "w must be a matrix or a vector, but is 4x2x2"},
        {"[b,c,L], [] -> []", "", "5", NULL,
         "x must have 3 axes, but is a vector of 5; expected [b,c,L]"},
        {"[m,n,...], [] -> []", "", "", NULL, "x must have at least 2 axes, but is a scalar"},
        {"[n,n], [] -> []", "", "3x4", NULL,
         "x is 3x4; axis 0 of x (3) must match axis 1 of x (4)"},
        {"[m?,n?], [m?,3] -> []", "", "2x2", "3", "x must be a vector or a scalar, but is 2x2"},
        {"[...], [...] -> []", "", "3x4", "3x5", "x is 3x4 but w is 3x5; the shapes must match"},
        {"[n,...], [...] -> []", "", "3x4", "4x1", "w must then have 1 axis"},
        {"[~...], [~...] -> []", "", "3x4", "2",
         "(4) must match axis 0 of w (2), or either must have 1 there"},
        {"[...], [~...] -> []", "", "1", "2", "or w must have 1 there"},
        {"[m,n]{edges}, [edges] -> []", "", "csr 3x4", "4",
         "the nnz of x (5) must match axis 0 of w (4)"},
        {"[n,4], [] -> []", "", "3x5", NULL, "x is 3x5; axis 1 of x (5) must be 4"},
        {"[n*k], [n] -> []", "k=2", "7", "3",
         "axis 0 of x (7) must be n*k (6); n is 3 (w is a vector of 3), k is 2"},
        {ALONG, "k=1 dim=1", "3", NULL,
         "dim is 1, but x is 3; expected [*before,n@dim,*after] (did you mean dim=0?)"},
        {ALONG, "k=1 dim=-3", "3x4", NULL, "dim is -3, but x is 3x4"},
        {ALONG, "", "3x4", NULL, "attribute 'k' is required for these inputs"},
        {"[n], [] -> [k]; k<=n", "k=4", "3", NULL,
         "it needs k <= n; k is 4, n is 3 (x is a vector of 3)"},
        {"[n], [] -> [k]; n>k if k", "k=3", "3", NULL, "it needs k < n; "},
        {"[L], [] -> [L-k+1]", "k=5", "3", NULL,
         "output 'y' would have a negative size, since L-k+1 is -1; L is 3 (x is a vector of 3), k "
         "is 5"},
        {"[L], [] -> [<=L-k]", "k=5", "3", NULL, "would have a negative size"},
        {"[n], [] -> [n/k]", "k=0", "?", NULL, "the size n/k divides by zero; k is 0"},
        {"[n], [] -> [n*k]", "k=4611686018427387904", "2", NULL, "n*k does not fit in 64 bits"},
        {"[...], [] -> [...,...]", "", "1x1x1x1x1", NULL, "output 'y' would have more than 8 axes"},
        {"[n], [] -> [stride[2]]", "", "1", NULL,
         "'stride' has 2 items, which is too few for stride[2]"},
    };
    for (const Example *example = examples; example < examples + COUNT_OF(examples); example++) {
        FAILS(infer(call_of(example)), OPDOCK_INVALID, example->outcome);
    }
    /* The range of dim rules out 2, which would fit. */
    FAILS(infer(call_of(&(Example){ALONG, "k=1", "2x3x4", "4", NULL})), OPDOCK_INVALID,
          "must match");
    assert_null(strstr(error.message, "did you mean"));
}

static void a_rule_that_needs_an_absent_input_is_the_plugins_fault(void **state) {
    FAILS(infer(call_of(&(Example){"[m],[n]->[n]", "", .x = "3"})), OPDOCK_BAD_PLUGIN,
          "uses 'n', which no input gives in this call");
    FAILS(infer(call_of(&(Example){"[m],[n]->like w", "", .x = "3"})), OPDOCK_BAD_PLUGIN,
          "this call lacks that input");
}

static OpdockStatus infer_two_by_unknown(const OpdockCall *call, OpResource *res) {
    opdock_set_matrix_shape(call->outputs[0], 2, OPDOCK_UNKNOWN);
    return call->inputs[0]->ndim ? OPDOCK_OK : res->fail(res, OPDOCK_INVALID, "the hook's words");
}

static void hooks_must_agree_with_the_rule(void **state) {
    Unary *u = ruled("[m,n], [] -> [<=m,n] if flip else [m,n]");
    u->op.inferShape = infer_two_by_unknown;
    OpdockBinding *exact = bind_op(&u->op, "");
    OpdockBinding *bounded = bind_op(&u->op, "flip=true");
    Call *call = CALL(bounded, outline("3x7"));
    OK(infer(call));
    assert_string_equal(opdock_shape_text(VIEW(call->outputs[0])).text, "2x7");
    FAILS(infer(CALL(exact, outline(""))), OPDOCK_INVALID, "the hook's words");
    FAILS(infer(CALL(exact, outline("3x7"))), OPDOCK_BAD_PLUGIN,
          "inferShape says that output 'y' is 2x?, but the shape rule says 3x7");
    FAILS(infer(CALL(bounded, outline("1x7"))), OPDOCK_BAD_PLUGIN, "inferShape says");

    u->op.inferShape = NULL;
    u->op.inferType = infer_two_by_unknown;
    FAILS(infer(CALL(bind_op(&u->op, ""), outline("2x7"))), OPDOCK_BAD_PLUGIN,
          "inferType or inferSType says");
}

/* The count of values is 0 whatever the nnz, so it cannot tell two such inputs apart. */
static void a_plan_does_not_hide_another_nnz_of_empty_rows(void **state) {
    OpdockTensor *rows[2];
    for (int64_t nnz = 1; nnz <= 2; nnz++) {
        const OpdockEntries entries = {.struct_size = sizeof entries,
                                       .ndim = 2,
                                       .shape = (int64_t[]){4, 0},
                                       .stype = OPDOCK_ROW_SPARSE,
                                       .index_dtype = OPDOCK_INT64,
                                       .count = nnz,
                                       .indices = (int64_t[]){0, 2}};
        OK(opdock_tensor_sparse(host, &entries, zeros(OPDOCK_FLOAT64, 2, (int64_t[]){nnz, 0}),
                                &rows[nnz - 1], &error));
        keep(rows[nnz - 1]);
    }
    Unary *u = ruled("[m,n]{stored}, [stored] -> []");
    u->kernel.signature = "*,*->dense";
    OpdockBinding *binding = bind_op(&u->op, "");
    OK(infer(CALL(binding, rows[0], outline("1"))));
    FAILS(infer(CALL(binding, rows[1], outline("1"))), OPDOCK_INVALID,
          "the nnz of x (2) must match");
}

/* ---- Steps --------------------------------------------------------------------------------- */

typedef struct Transcript {
    char values[64][64];
    int count;
    char facts[1024];
    char names[256];
} Transcript;

/* Tokens are not positions, as a caller's need not be. */
static int64_t transcribe(void *context, int32_t operation, int64_t a, int64_t b, int64_t c) {
    static const char *const signs[] = {"+", "-", "*", "/", "%", " min ", " max ", "~"};
    Transcript *told = context;
    char text[64];
    char *fact = told->facts + strlen(told->facts);
#define VALUE(token) told->values[-(token)-1]
    if (operation == OPDOCK_STEP_NUMBER) {
        (void)sprintf(text, "%d", (int)a);
    } else if (operation == OPDOCK_STEP_INPUT) {
        (void)sprintf(text, "%s%d", inputs[a].name, (int)b);
    } else if (operation == OPDOCK_STEP_INPUT_NNZ) {
        (void)sprintf(text, "#%s", inputs[a].name);
    } else if (operation == OPDOCK_STEP_ATTR) {
        (void)sprintf(text, "%s:%d", attrs[a].name, (int)b);
    } else if (operation <= OPDOCK_STEP_BROADCAST) {
        (void)sprintf(text, "(%.25s%s%.25s)", VALUE(a), signs[operation - OPDOCK_STEP_ADD],
                      VALUE(b));
    } else if (operation == OPDOCK_STEP_UNKNOWN) {
        (void)sprintf(text, "?%d<=%.40s", told->count, b ? VALUE(a) : "inf");
    } else if (operation <= OPDOCK_STEP_AT_MOST) {
        return sprintf(fact, "%s%s%s ", VALUE(a),
                       operation == OPDOCK_STEP_EQUAL ? "==" : "<=", VALUE(b));
    } else if (operation == OPDOCK_STEP_CHOSEN_BY) {
        return sprintf(fact, "by:%s ", attrs[a].name);
    } else if (operation == OPDOCK_STEP_OUTPUT) {
        return sprintf(fact, "%s%d=%s ", outputs[a].name, (int)b, VALUE(c));
    } else if (operation == OPDOCK_STEP_OUTPUT_NNZ) {
        return sprintf(fact, "#%s=%s ", outputs[a].name, VALUE(c));
    } else if (operation == OPDOCK_STEP_OUTPUT_PATTERN) {
        return sprintf(fact, "%s:like:%s ", outputs[a].name, inputs[b].name);
    } else if (operation == OPDOCK_STEP_NAME) {
        return sprintf(told->names + strlen(told->names), "%s@%d+%d ", VALUE(a), (int)b, (int)c);
    } else if (operation == OPDOCK_STEP_BOUND) {
        return sprintf(fact, "%s:%d:%s ", inputs[a].name, (int)c,
                       c & OPDOCK_BOUND_REAL ? "real" : VALUE(b));
    } else {
        return sprintf(fact, "batch:%s%d ", (a == OPDOCK_INPUT ? inputs : outputs)[b].name, (int)c);
    }
    assert_true(told->count < COUNT_OF(told->values));
    memcpy(told->values[told->count], text, sizeof text);
    return -++told->count;
}

static void check_steps(Call *call, const char *expected) {
    Transcript told = {0};
    call->invocation.outputs = NULL;
    call->invocation.num_outputs = 0;
    OK(opdock_infer_sizes(call->binding, &call->invocation, transcribe, &told, &error));
    assert_string_equal(told.facts, expected);
}

static void the_steps_keep_sizes_and_attributes_apart(void **state) {
    static const Example examples[] = {
        {PRODUCT "; batch(n)", "", "3x4", "4x?", "x1==w0 y0=x0 y1=w1 batch:w1 batch:y1 "},
        {PRODUCT "; batch(n); batch(m)", "", "3x4", "4", "x1==w0 y0=x0 batch:x0 batch:y0 "},
        {"[n], [] -> [n-k]; k<n", "k=1", "3", NULL, "(k:1+1)<=x0 0<=(x0-k:1) y0=(x0-k:1) "},
        {"[*a,n@dim], [] -> [stride[1]] if k=1 else []", "k=1", "3", NULL,
         "by:dim by:k by:stride 0<=3 y0=3 "},
        {"[~...], [~...] -> [...]; batch(...)", "", "1x1", "1",
         "y0=x0 y1=(x1~w0) batch:x0 batch:y0 "},
        {"[~...], [~...] -> [...]; batch(...)", "", "1", "1", "y0=(x0~w0) "},
        {"[n], [~n] -> []", "", "3", "1", "(x0~w0)==x0 "},
        {"[n] in [-n,inf), [] -> []", "", "3", NULL, "x:0:(0-x0) x:7:real "},
        {"[n], [] -> [u<=n,u,?]", "", "3", NULL, "y0=?1<=x0 y1=?1<=x0 y2=?2<=inf "},
        {"[n,n], [] -> [n]; batch(n)", "", "3x3", NULL, "x0==x1 y0=x0 "},
        {"[m,n], [] -> [n]; batch(m)", "", "3x3", NULL, "y0=x1 "},
        {"[m,n], [] -> like x; batch(m)", "", "csr 3x3", NULL, "y0=x0 y1=x1 y:like:x #y=#x "},
        {"[m,n]{e}, [] -> [n,m]{<=e}", "", "csr 3x3", NULL, "y0=x1 y1=x0 #y=?3<=#x "},
        {"[m,n], [] -> [n,m]", "", "csr 3x3", NULL, "y0=x1 y1=x0 #y=?2<=inf "},
    };
    for (const Example *example = examples; example < examples + COUNT_OF(examples); example++) {
        check_steps(call_of(example), example->outcome);
    }
    Transcript told = {0};
    Call *call = call_of(&(Example){"[rows,n], [n,...] -> []", "", "3x4", "4x2", ""});
    OK(opdock_infer_sizes(call->binding, &call->invocation, transcribe, &told, &error));
    assert_string_equal(told.names, "x0@1+4 x1@6+1 ");
}

static void steps_need_a_rule_and_valid_inputs(void **state) {
    Transcript told = {0};
    Call *call = call_of(&(Example){NULL, "", .x = "3"});
    FAILS(opdock_infer_sizes(call->binding, &call->invocation, transcribe, &told, &error),
          OPDOCK_UNSUPPORTED, "no shape rule");
    call = call_of(&(Example){PRODUCT, "", "3x4", "5", NULL});
    FAILS(opdock_infer_sizes(call->binding, &call->invocation, transcribe, &told, &error),
          OPDOCK_INVALID, "must match");
    FAILS(opdock_infer_sizes(call->binding, &call->invocation, NULL, NULL, &error), OPDOCK_INVALID,
          "needs a function");
    assert_int_equal(told.count, 0);
}

/* ---- parseAttrs ---------------------------------------------------------------------------- */

static char chosen[64];

static OpdockStatus choose(OpdockSetup *setup, OpResource *res) {
    Attrs *given = setup->attrs;
    given->k *= 2;
    setup->num_inputs = given->flip ? 1 : 2;
    if (*chosen) {
        opdock_set_shapes(setup, chosen);
    }
    return OPDOCK_OK;
}

static void parse_attrs_may_choose_the_rule(void **state) {
    Unary *u = ruled("[n], [] -> [k]");
    u->op.parseAttrs = choose;
    OpdockPlugin *plugin = NULL;
    OK(try_register(&u->op, &plugin));
    *chosen = '\0';
    check_steps(CALL(bind_plugin(plugin, "k=4"), outline("3")), "0<=k:4 y0=k:4 ");
    FAILS(try_bind(plugin, "k=4 flip=true", NULL), OPDOCK_BAD_PLUGIN,
          "but the operator has 1 and 1");

    (void)strcpy(chosen, "[n] -> [n,n]");
    OpdockBinding *binding = bind_plugin(plugin, "k=4 flip=true");
    (void)strcpy(chosen, "[n] -> [n,");
    assert_string_equal(opdock_binding_op(binding)->shapes, "[n] -> [n,n]");
    check_steps(CALL(binding, outline("3")), "by:k by:dim by:stride y0=x0 y1=x0 ");
    FAILS(try_bind(plugin, "k=4 flip=true", NULL), OPDOCK_BAD_PLUGIN,
          "test.f: at character 11 of its shape rule");
}

static void a_plugin_that_depends_on_a_rule_must_need_abi_1_1(void **state) {
    Unary *u = ruled("[n], [] -> [n]");
    const OpdockPluginDef def = {.struct_size = sizeof def,
                                 .abi_major = OPDOCK_ABI_MAJOR,
                                 .name = "old",
                                 .version = "1.0.0",
                                 .ops = &u->op,
                                 .ops_count = 1,
                                 .ops_stride = sizeof u->op};
    OpdockPlugin *plugin = NULL;
    FAILS(opdock_plugin_register(host, &def, NULL, NULL, &plugin, &error), OPDOCK_BAD_PLUGIN,
          "abi_minor to 1");
    u->op.shapes = NULL;
    u->op.parseAttrs = choose;
    (void)strcpy(chosen, "[n], [] -> [n]");
    OK(opdock_plugin_register(host, &def, NULL, NULL, &plugin, &error));
    FAILS(try_bind(plugin, "k=1", NULL), OPDOCK_BAD_PLUGIN, "abi_minor to 1");
    opdock_plugin_release(plugin);
}

/* ---- Promises ------------------------------------------------------------------------------ */

/* Makes output i a vector of stride[i] values. */
static OpdockStatus size_by_list(const OpdockCall *call, OpResource *res) {
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        call->outputs[i]->shape[0] = ((const Attrs *)call->attrs)->stride->items[i];
        OPDOCK_TRY(res->alloc_dense(res, call->outputs[i]));
    }
    return OPDOCK_OK;
}

static void a_kernel_must_keep_its_bounds(void **state) {
    Unary *u = ruled("[_,n], [] -> [kept<=n], [kept] if flip else [?]");
    u->op.outputs_count = 2;
    u->kernel.forward = size_by_list;
    OpdockBinding *binding = bind_op(&u->op, "stride=3,9");
    assert_int_equal(VIEW(result(CALL(binding, random_matrix(1, 3))))->shape[0], 3);
    FAILS(forward(CALL(binding, random_matrix(1, 2))), OPDOCK_BAD_PLUGIN,
          "the kernel gave output 'y' a size of 3, where the shape rule says at most 2");
    OK(forward(CALL(bind_op(&u->op, "stride=2,2 flip=true"), random_matrix(1, 3))));
    FAILS(forward(CALL(bind_op(&u->op, "stride=2,1 flip=true"), random_matrix(1, 3))),
          OPDOCK_BAD_PLUGIN, "the same as one of 1");
}

/* Stores the first k rows, or shares the pattern of the last input. */
static OpdockStatus store_rows(const OpdockCall *call, OpResource *res) {
    MXTensor *y = call->outputs[0];
    const int64_t count = ((const Attrs *)call->attrs)->k;
    if (count == OPDOCK_UNSET_INT) {
        return res->share_pattern(res, y, call->inputs[1] ?: call->inputs[0]);
    }
    OPDOCK_TRY(res->alloc_sparse(res, y, count));
    for (int64_t i = 0; i < count; i++) {
        opdock_set_index(y->sparse->indices, y->sparse->index_dtype, i, i);
    }
    return OPDOCK_OK;
}

static OpdockStatus run_on_rows(const char *rule, const char *given, OpdockTensor *x,
                                OpdockTensor *w) {
    Unary *u = ruled(rule);
    u->kernel.forward = store_rows;
    return forward(CALL(bind_op(&u->op, given), x, w));
}

static void a_kernel_must_keep_its_nnz_and_pattern(void **state) {
    OpdockTensor *x = stored_as(OPDOCK_ROW_SPARSE, MATRIX(3, 1, 1, 2, 0), 0);
    OpdockTensor *w = stored_as(OPDOCK_ROW_SPARSE, MATRIX(3, 1, 0, 2, 3), OPDOCK_ENTRIES_BORROW);
    OK(run_on_rows("[...]{r}... -> [...]{r}", "k=2", x, NULL));
    FAILS(run_on_rows("[...]{r}... -> [...]{r}", "k=1", x, NULL), OPDOCK_BAD_PLUGIN,
          "an nnz of 1, where the shape rule says exactly 2");
    OK(run_on_rows("[...]{r}... -> [...]{<=r}", "k=1", x, NULL));
    FAILS(run_on_rows("[...]{r}... -> [...]{<=r}", "k=3", x, NULL), OPDOCK_BAD_PLUGIN, "at most 2");

    OK(run_on_rows("[...]... -> like w", "", x, w));
    OK(run_on_rows("[...]... -> like x", "", x, x));
    FAILS(run_on_rows("[...]... -> like x", "", x, w), OPDOCK_BAD_PLUGIN,
          "'y' is like 'x', so the kernel must call share_pattern");
    FAILS(run_on_rows("[...]... -> like x", "k=2", x, NULL), OPDOCK_BAD_PLUGIN,
          "must call share_pattern");
}

static OpdockStatus infer_csr(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->stype = OPDOCK_CSR;
    return OPDOCK_OK;
}

static OpdockStatus fill_with_zeros(const OpdockCall *call, OpResource *res) {
    memset(call->outputs[0]->data, 0, call->outputs[0]->count * sizeof(double));
    return OPDOCK_OK;
}

static void the_fallback_promises_no_pattern(void **state) {
    Unary *u = ruled("[m,n]{e}... -> like x {e}");
    u->op.flags = OPDOCK_OP_ZERO_IS_ABSENT;
    u->op.inferSType = infer_csr;
    u->kernel.signature = "dense...->dense";
    u->kernel.forward = fill_with_zeros;
    Call *call = CALL(bind_op(&u->op, ""), stored_as(OPDOCK_CSR, MATRIX(1, 2, 1, 2), 0));
    call->invocation.flags = OPDOCK_ALLOW_FALLBACK;
    assert_int_equal(VIEW(result(call))->count, 0);
    check_steps(call, "y0=x0 y1=x1 #y=?3<=inf ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_malformed_rule_is_refused_with_the_place),
        TEST(a_rule_has_limits),
        TEST(a_rule_gives_the_shapes),
        TEST(a_refusal_names_the_inputs_and_what_was_expected),
        TEST(a_rule_that_needs_an_absent_input_is_the_plugins_fault),
        TEST(hooks_must_agree_with_the_rule),
        TEST(a_plan_does_not_hide_another_nnz_of_empty_rows),
        TEST(the_steps_keep_sizes_and_attributes_apart),
        TEST(steps_need_a_rule_and_valid_inputs),
        TEST(parse_attrs_may_choose_the_rule),
        TEST(a_plugin_that_depends_on_a_rule_must_need_abi_1_1),
        TEST(a_kernel_must_keep_its_bounds),
        TEST(a_kernel_must_keep_its_nnz_and_pattern),
        TEST(the_fallback_promises_no_pattern),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
