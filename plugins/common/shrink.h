/* A sum that overflowed is taken again in double, with each term times SHRINK. That is exact, and
 * leaves room for 2^63 terms of any size. */
#ifndef OPDOCK_COMMON_SHRINK_H
#define OPDOCK_COMMON_SHRINK_H

#define SHRINK 0x1p-64

#endif
