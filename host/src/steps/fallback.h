/* Telling the user that a call runs on dense copies. */
#pragma once

#include "frame/plan.h"

/* Logs it, unless this binding has already for the plan's storage types and device. */
void fallback_log_once(OpdockBinding *binding, const Plan *plan);
void fallbacks_free(OpdockBinding *binding);
