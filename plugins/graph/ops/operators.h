/* These are the operators that plugin.c lists, and the macros that their descriptors share. */
#pragma once

#include "common/variants.h"
#include "graph/call/hooks.h"

extern const OpdockOpDef attention_op;
extern const OpdockOpDef binary_reduce_op;
extern const OpdockOpDef copy_reduce_op;
extern const OpdockOpDef edge_softmax_op;

#define GRAPH_INPUT                                                                                \
    .name = "graph", .flags = OPDOCK_ARG_GRAPH,                                                    \
    .doc = "A matrix whose entry (u, v) is an edge from source u to destination v."

/* These are an operator's kernels. Each has one hook, which serves both forward and backward. */
#define KERNEL(text, hook)                                                                         \
    .signature = (text), .dtypes = "float32|float64",                                              \
    .flags = OPDOCK_KERNEL_INDEX32 | OPDOCK_KERNEL_WRITES_GRADS, .forward = (hook),                \
    .backward = (hook)
#define ON_CPU(text, hook) .name = "cpu", .isa = BEST_ISA, KERNEL(text, hook##_on_cpu)
#define ON_GPU(text, hook) .name = "cuda", .device_type = OPDOCK_CUDA, KERNEL(text, hook##_on_cuda)
#ifdef OPDOCK_WITH_CUDA
#define KERNELS(text, hook) {ON_CPU(text, hook)}, {ON_GPU(text, hook)},
#else
#define KERNELS(text, hook) {ON_CPU(text, hook)},
#endif
