/* A sound plugin, from which tests make broken files and later versions with macros. */
#include <fenv.h>
#include <unistd.h>

#include "operators.h"

#ifndef VERSION
#define VERSION "1.2.3"
#endif
#ifndef NAME
#define NAME "scale"
#endif
#ifndef INPUT
#define INPUT ARG(x, 0)
#endif
#ifndef FLAGS
#define FLAGS 0
#endif
#ifndef OUTPUT
#define OUTPUT ARG(y, 0)
#endif
#ifndef FACTOR
#define FACTOR .default_value = "2", .range = "[0,inf)"
#endif
#ifndef CHOICES
#define CHOICES "plain|other"
#endif
#ifndef SIGNATURE
#define SIGNATURE "dense->dense"
#endif
#ifndef DTYPES
#define DTYPES "float32|float64"
#endif
#ifndef OFFSET
#define OFFSET 0
#endif

#ifdef DEFINITION
DEFINITION
#endif

#ifdef ON_LOAD
__attribute__((constructor)) static void on_load(void) {
    ON_LOAD;
}
#endif

typedef struct Attrs {
    double factor;
    int32_t mode;
} Attrs;

EACH_VALUE(scale, Y, ((const Attrs *)call->attrs)->factor *AT(X) + (OFFSET))

/* Lets a macro rename the field. */
#define ATTR(field, TYPE) OPDOCK_ATTR(Attrs, field, TYPE)

static const OpdockAttrDef attrs[] = {
    {ATTR(factor, FLOAT), FACTOR},
    {OPDOCK_ATTR(Attrs, mode, CHOICE), .default_value = "plain", .choices = CHOICES},
};

static const OpdockOpDef ops[] = {{
    .name = NAME,
    .flags = FLAGS,
    ARGS(inputs, INPUT),
    ARGS(outputs, OUTPUT),
    OPDOCK_LIST(attrs, attrs),
    KERNELS({.signature = SIGNATURE, .dtypes = DTYPES, .forward = scale}),
    .samples = "float32[n]",
}};

#ifdef REFUSAL
const OpdockPluginDef *opdock_plugin(uint32_t abi_major, uint32_t abi_minor, const char **refusal) {
    *refusal = REFUSAL;
    return NULL;
}
#else
OPDOCK_PLUGIN("variant", VERSION, NULL, ops)
#endif
