/* opdock_error_cause() shows a program what cause.c has stored. */
#include <string.h>

#include "cause.h"

OpdockCause opdock_error_cause(const OpdockError *error, OpdockFacts *facts) {
    Cause cause = {.kind = OPDOCK_CAUSE_NONE};
    if (error) {
        (void)cause_load(error, &cause);
    }
    if (facts) {
        const OpdockFacts known = {.struct_size = facts->struct_size,
                                   .argument = cause.argument,
                                   .array = cause.array,
                                   .position = cause.position,
                                   .value = cause.value,
                                   .limit = cause.limit};
        memcpy(facts, &known, known.struct_size < sizeof known ? known.struct_size : sizeof known);
    }
    return cause.kind;
}
