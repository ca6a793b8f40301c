/* The CPU quota of the process's control group, as a container's runtime or systemd sets it. */
#pragma once

#include <stdint.h>

/* The least of `cpus` and the quotas of the group and of those around it, each rounded up to whole
 * CPUs. A quota that cannot be read does not count. */
int32_t quota_limit(int32_t cpus);
