/* The host checks a plugin's descriptor, and works from its own copy. */
#pragma once

#include "instance/instance.h"
#include "signature.h"

/* Its lists have this header's strides, so the host indexes them plainly. Its strings and hooks are
 * still the plugin's. */
typedef struct Descriptor {
    OpdockPluginDef def;
    Signature **signatures; /* [operator][kernel] */
    Arena *arena;           /* the caller frees it, even if copying fails */
} Descriptor;

/* Copies and checks `given`. Skipped kernels are logged. */
OpdockStatus descriptor_copy(const OpdockHost *host, const OpdockPluginDef *given,
                             Descriptor *descriptor, OpdockError *error);

/* Checks the flags of an operator's inputs and outputs, which parseAttrs may have changed. */
OpdockStatus descriptor_check_arg_flags(const OpdockOpDef *op, OpdockError *error);
