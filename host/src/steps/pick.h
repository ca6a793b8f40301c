/* Choosing the kernel, and explaining why there is none. */
#ifndef OPDOCK_HOST_DISPATCH_H
#define OPDOCK_HOST_DISPATCH_H

#include "frame/plan.h"

/* Refuses inputs that no kernel could take, so that inference never sees them. */
OpdockStatus dispatch_check_inputs(const Plan *plan, const OpdockBinding *binding,
                                   bool fallback_allowed, OpdockError *error);

/* Finds the first kernel for the inferred plan, and says in the plan whether it falls back. Without
 * inferSType it also picks the outputs' storage types: `preferred`, where the kernel allows that.
 */
OpdockStatus dispatch(Plan *plan, const OpdockBinding *binding, bool fallback_allowed,
                      OpdockStorage preferred, const OpdockKernelDef **kernel, OpdockError *error);

/* Appends the plan's types as a signature spells them: "csr:float32,dense:float32->dense:float32".
 */
void dispatch_describe(const Plan *plan, const OpdockOpDef *op, bool with_outputs,
                       OpdockError *text);

#endif
