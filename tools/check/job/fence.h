/* Fences a running kernel in, and names the argument and element of an access that strays. */
#ifndef OPDOCK_CHECK_FENCE_H
#define OPDOCK_CHECK_FENCE_H

#include <opdock/host.h>

/* Before a kernel runs. If the thread's MemoryPlan says so, this makes read-only what the kernel
 * may not write, and empty arrays inaccessible. `mutated` has a bit for each input that it may. */
void fence_raise(const OpdockCall *call, const OpdockOpDef *op, uint64_t mutated);

/* After it returns. Ends the job with a finding if the kernel has written beside a block. */
void fence_lower(void);

/* Reports the access that has killed the job. `verb` is "read", "wrote" or "touched". */
void fence_explain(const void *address, const char *verb);

#endif
