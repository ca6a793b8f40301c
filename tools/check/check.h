/* The checker finds what is wrong with a plugin, without loading it into this process. One job
 * surveys the file. Then, for each operator, one job plans the cases and one runs each case. */
#pragma once

#include "report.h"

/* Fails only if the checker cannot do its work: a plugin's faults are in the report, which needs
 * freeing either way. */
OpdockStatus check_plugin(const CheckOptions *options, Report *report, OpdockError *error);
