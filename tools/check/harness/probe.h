/* If an operator has no samples, the checker guesses some from its signatures and inference. */
#pragma once

#include "call.h"

/* Appends lines to `text`. If it finds none, *refusal is the first that it met. */
void probe_samples(const Rig *rig, char *text, size_t room, OpdockError *refusal);
