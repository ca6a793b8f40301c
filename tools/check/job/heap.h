/* Watches what a plugin takes from malloc() itself. */
#ifndef OPDOCK_CHECK_HEAP_H
#define OPDOCK_CHECK_HEAP_H

#include <stdint.h>

/* The bytes that the whole process has allocated and not freed. */
int64_t heap_in_use(void);

/* Makes malloc() and its kin, when the library that holds `code` calls them, take their turn to
 * fail as allocation_fails() says. */
void heap_intercept(const void *code);

#endif
