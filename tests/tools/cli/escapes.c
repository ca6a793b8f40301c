/* A plugin whose every free text holds commands for a terminal. */
#include <opdock/plugin.h>

/* These are an escape sequence, a bell, a carriage return, a C1 control and a right-to-left
 * override, and then a letter that must survive. */
#define TEXT "<\033[2J\a\r\xc2\x9b\xe2\x80\xae\xe2\x80\xac>\xc2\xb5"

typedef struct Attrs {
    const char *note;
    bool fails;
} Attrs;

static OpdockStatus clear(const OpdockCall *call, OpResource *res) {
    if (((const Attrs *)call->attrs)->fails) {
        return res->fail(res, OPDOCK_FAILED, TEXT);
    }
    for (int64_t i = 0; i < call->outputs[0]->count; i++) {
        opdock_set_value(call->outputs[0], i, 0);
    }
    return OPDOCK_OK;
}

static const OpdockArgDef x[] = {{.name = "x", .doc = TEXT}};
static const OpdockArgDef y[] = {{.name = "y", .doc = TEXT}};
static const OpdockAttrDef attrs[] = {
    {OPDOCK_ATTR(Attrs, note, STRING), .default_value = TEXT, .doc = TEXT},
    {OPDOCK_ATTR(Attrs, fails, BOOL), .default_value = "false"},
};
static const OpdockKernelDef kernels[] = {
    {.name = TEXT, .signature = "dense->dense", .dtypes = "float64", .forward = clear}};
static const OpdockOpDef ops[] = {{.name = "clear",
                                   .doc = TEXT,
                                   OPDOCK_LIST(inputs, x),
                                   OPDOCK_LIST(outputs, y),
                                   OPDOCK_LIST(attrs, attrs),
                                   OPDOCK_LIST(kernels, kernels),
                                   .samples = "x=float64[3] note=" TEXT}};

OPDOCK_PLUGIN("escapes", "1.0.0", TEXT, ops)
