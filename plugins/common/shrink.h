/* A sum that overflowed is taken again in double, with each term times SHRINK. That is exact, and
 * leaves room for 2^63 terms of any size. */
#pragma once

#define SHRINK 0x1p-64
