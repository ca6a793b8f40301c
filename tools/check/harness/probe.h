/* Guesses samples for an operator that has none, from its signatures and what inference accepts. */
#ifndef OPDOCK_CHECK_PROBE_H
#define OPDOCK_CHECK_PROBE_H

#include "call.h"

/* Appends lines to `text`. If it finds none, *refusal is the first that it met. */
void probe_samples(const Rig *rig, char *text, size_t room, OpdockError *refusal);

#endif
