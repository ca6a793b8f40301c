/* Telling the user that a call runs on dense copies. */
#ifndef OPDOCK_HOST_FALLBACK_H
#define OPDOCK_HOST_FALLBACK_H

#include "frame/plan.h"

/* Logs it, unless this binding has already for the plan's storage types and device. */
void fallback_log_once(OpdockBinding *binding, const Plan *plan);
void fallbacks_forget(OpdockBinding *binding);

#endif
