/* Some algorithms keep something for each index of a line. Renumbering makes their cost follow the
 * entries, however long the lines are. */
#pragma once

#include "lines.h"

/* Replaces each index of `lines` with its rank among all that they use, and shortens them to fit.
 * `other`, which may be NULL, gets the same numbers. Those of its indices that `lines` does not use
 * all become one spare index, which breaks their order.
 *
 * Lines that have enough entries to pay for their length stay as they are. */
OpdockStatus renumber_if_long(OpResource *res, Lines *lines, Lines *other);
