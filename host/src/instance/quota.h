/* A container's runtime or systemd may set a CPU quota on the process's control group. */
#pragma once

#include <stdint.h>

/* Returns the least of `cpus` and the quotas of the group and its ancestors, each rounded up to
 * whole CPUs. A quota that cannot be read does not count. */
int32_t quota_limit(int32_t cpus);
