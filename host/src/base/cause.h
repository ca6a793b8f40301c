/* An OpdockError cannot grow, so its cause is kept in the last bytes of `message`, behind the end
 * of the text. The cause thus goes wherever the error goes, and no thread or nested call shares it.
 */
#pragma once

#include <stdbool.h>

#include <opdock/host.h>

/* The fields after `kind` are those of OpdockFacts. */
typedef struct Cause {
    OpdockCause kind;
    const char *argument, *array;
    int64_t position, value, limit;
} Cause;

/* Makes a `const Cause *` from a kind and some fields: CAUSE(OPDOCK_CAUSE_X, .argument = name). */
#define CAUSE(...) (&(const Cause){.kind = __VA_ARGS__})

/* Gives a cause to an error whose text is complete, which is cut short if it lies in the way. The
 * names in `cause` may point into `error`. */
void cause_store(OpdockError *error, const Cause *cause);

/* Returns whether the error has a cause, whose names then point into it. It has none if its text
 * has changed since cause_store(). */
bool cause_load(const OpdockError *error, Cause *cause);
