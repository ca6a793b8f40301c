/* The checker wraps an operator's hooks, to know which is running and what it does. */
#pragma once

#include "monitor.h"

/* Makes a plugin whose one operator is a watched `op`, which must outlive it. */
OpdockPlugin *watch_operator(Monitor *monitor, OpdockHost *host, const OpdockPluginDef *plugin,
                             const OpdockOpDef *op);

/* Returns the same number for two modes that round alike and treat subnormal numbers alike. */
int float_mode(void);
