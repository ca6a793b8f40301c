/* A preview shows a tensor on the CPU to a person. */
#pragma once

#include "io/io.h"

/* Prints a line such as "lhs: csr float32 2708x1433, 49216 entries". */
void print_outline(FILE *file, const char *name, const MXTensor *tensor);

/* Prints the outline, the range and mean of the stored values, and the first few of them. */
void print_preview(const char *name, const MXTensor *tensor);
