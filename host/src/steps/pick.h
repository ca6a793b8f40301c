/* Step 3 of a call picks the kernel, or explains why there is none. */
#pragma once

#include "frame/frame.h"

/* Completes the frame's plan with the first kernel that matches it. For an operator without
 * inferSType, that kernel also decides the outputs' storage types. */
OpdockStatus pick_kernel(Frame *frame, const OpdockInvocation *invocation);

/* Refuses inputs that no kernel could take. Step 1 calls this, so inference never sees them. */
OpdockStatus pick_check_inputs(const Plan *plan, const OpdockBinding *binding,
                               bool fallback_allowed, OpdockError *error);

/* Appends the plan's types and device to `text`, as in "csr:float32->dense:float32 on cpu". */
void describe_plan(const Plan *plan, const OpdockOpDef *op, bool with_outputs, OpdockError *text);
