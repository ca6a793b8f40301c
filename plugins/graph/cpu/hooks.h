/* These are the hooks of the CPU's kernels. Each serves forward and backward. */
#ifndef OPDOCK_GRAPH_CPU_HOOKS_H
#define OPDOCK_GRAPH_CPU_HOOKS_H

#include <opdock/plugin.h>

OpdockHookFunction reduce_on_cpu, softmax_on_cpu, attention_on_cpu;

#endif
