/* attention on the CPU. */
#ifndef OPDOCK_GRAPH_ATTENTION_KERNEL_H
#define OPDOCK_GRAPH_ATTENTION_KERNEL_H

#include "attention.h"
#include "common/variants.h"

DECLARE_VARIANTS(AttentionKernel, attend);

#endif
