/* The host tells the user when a call runs on dense copies. */
#pragma once

#include "frame/plan.h"

/* Logs the fallback, once for each binding, device and combination of storage types. */
void fallback_log_once(OpdockBinding *binding, const Plan *plan);
void fallbacks_free(OpdockBinding *binding);
