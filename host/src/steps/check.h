/* Step 1 of a call checks the invocation and its inputs. */
#pragma once

#include "base/compat.h"
#include "frame/frame.h"

enum { INVOCATION_FLAGS = OPDOCK_ALLOW_FALLBACK | OPDOCK_USE_RANDOM_KEY };

/* These are the slow paths of check_call(). */
OpdockStatus check_invocation(Frame *frame, const OpdockInvocation *invocation);
OpdockStatus check_inputs(Frame *frame, const OpdockInvocation *invocation);

/* Returns NULL for an input that the caller left out. */
static inline const OpdockTensor *invocation_input(const OpdockInvocation *invocation, uint32_t i) {
    return i < invocation->num_inputs ? invocation->inputs[i] : NULL;
}

/* The invocation may come from the header of any release up to this one, so code that reads a field
 * after `fell_back` must ask OPDOCK_HAS first. */
static inline bool invocation_is_usual(const OpdockInvocation *invocation, const OpdockCall *call) {
    return invocation->struct_size >= SIZE_THROUGH(OpdockInvocation, fell_back) &&
           invocation->struct_size <= sizeof *invocation &&
           invocation->num_inputs == call->num_inputs &&
           invocation->num_outputs == call->num_outputs && !invocation->executor &&
           !(invocation->flags & ~INVOCATION_FLAGS);
}

/* Puts the caller's inputs into the frame. If they match the frame's plan, they have passed these
 * checks before and the plan stands. Otherwise they are checked, and plan.kernel becomes NULL. */
static inline OpdockStatus check_call(Frame *frame, const OpdockInvocation *invocation) {
    const uint32_t count = frame->call.num_inputs;
    frame->invocation = invocation;
    if (UNLIKELY(!invocation_is_usual(invocation, &frame->call))) {
        OPDOCK_TRY(check_invocation(frame, invocation));
    }
    const Plan *plan = &frame->plan;
    if (UNLIKELY(!plan->kernel || plan->requested_type != invocation->device_type ||
                 plan->requested_id != invocation->device_id ||
                 (plan->falls_back && !(invocation->flags & OPDOCK_ALLOW_FALLBACK)))) {
        return check_inputs(frame, invocation);
    }
    uint32_t flags = 0;
    for (uint32_t i = 0; i < count; i++) {
        const OpdockTensor *input = invocation_input(invocation, i);
        if (UNLIKELY(input ? !outline_matches(&frame->outlines[i], input)
                           : frame->outlines[i].type_key)) {
            return check_inputs(frame, invocation);
        }
        frame->inputs[i] = (const MXTensor *)input;
        flags |= input ? input->flags : 0;
    }
    frame->input_flags = flags;
    return OPDOCK_OK;
}
