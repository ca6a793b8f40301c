/* These are the hooks of the CPU's kernels. Each serves forward and backward. */
#pragma once

#include <opdock/plugin.h>

OpdockHookFunction reduce_on_cpu, softmax_on_cpu, attention_on_cpu;
