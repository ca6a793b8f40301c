/* Backward, curvature and forward mode all return to a call that forward has made. They share these
 * steps. */
#pragma once

#include "base/names.h"
#include "frame/frame.h"

/* Takes the first three steps of a call, which is also all that inference needs. */
OpdockStatus plan_call(Frame *frame, const OpdockInvocation *invocation);

/* Plans the call again, and so reaches the kernel that ran forward. Then it checks the outputs, and
 * picks an index width that holds their patterns too. */
OpdockStatus revisit_call(Frame *frame, const OpdockInvocation *invocation, bool wide);

/* Returns whether an output has a gradient and a tangent. */
static inline bool output_varies(const OpdockArgDef *arg, const MXTensor *output) {
    return !(arg->flags & OPDOCK_ARG_SAVED) && dtype_is_floating(output->dtype);
}

/* Refuses an input that has no `noun`, which is "gradient" or "tangent". */
OpdockStatus check_input_varies(Frame *frame, uint32_t i, const char *noun);

/* Checks the gradient of an "output", or the tangent of an "input", against that argument. */
OpdockStatus check_derivative(Frame *frame, const OpdockTensor *derivative, const char *noun,
                              const MXTensor *argument, const char *side, const char *name);

/* Checks the caller's tangents, and sets a bit in *given for each that is not NULL. */
OpdockStatus check_tangents(Frame *frame, const OpdockInvocation *invocation,
                            OpdockTensor *const *tangents, uint64_t *given);

/* Gives the kernel the call's inputs and outputs, without the values of the unread ones. */
OpdockStatus prepare_arguments(Frame *frame, const OpdockInvocation *invocation);

/* Stores for each input a view of its tangent that the kernel may see, or NULL. */
OpdockStatus prepare_tangents(Frame *frame, const OpdockInvocation *invocation,
                              OpdockTensor *const *tangents, const MXTensor **views);
