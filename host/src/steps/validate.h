/* Step 6 of a call validates what the kernel has made, and gives it to the caller. */
#pragma once

#include "frame/frame.h"

/* Checks a result that the host allocated. The kernel must have sized it, left its description
 * alone and given it a valid pattern. `role` is "output" or "gradient of". */
OpdockStatus validate_result(OpdockTensor *result, const MXTensor *planned, const char *role,
                             const char *name, OpdockError *error);

/* Stores the frame's outputs in the invocation, wherever the caller supplied none. */
void store_outputs(const Frame *frame, OpdockInvocation *invocation);

/* These are the slow paths of validate_outputs(). */
__attribute__((cold)) OpdockStatus restore_output(Frame *frame, OpdockTensor *given, uint32_t i,
                                                  OpdockStatus status);
OpdockStatus deliver_outputs(Frame *frame, OpdockInvocation *invocation);

/* `status` is the kernel's. The caller's own outputs outlive the call, so any change to their
 * description is undone, even if the kernel has failed. */
ALWAYS_INLINE OpdockStatus validate_outputs(Frame *frame, OpdockInvocation *invocation,
                                            OpdockStatus status) {
    for (size_t i = invocation->num_outputs; i-- > 0;) {
        OpdockTensor *given = invocation->outputs[i];
        if (given && UNLIKELY(!outline_describes(&frame->plan.outputs[i], given))) {
            status = restore_output(frame, given, (uint32_t)i, status);
        }
    }
    OPDOCK_TRY(status);
    return frame->num_held ? deliver_outputs(frame, invocation) : OPDOCK_OK;
}
