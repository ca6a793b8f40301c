/* A preview shows a tensor on the CPU to a person. */
#ifndef OPDOCK_CLI_PREVIEW_H
#define OPDOCK_CLI_PREVIEW_H

#include <stdio.h>

#include <opdock/host.h>

/* Prints a line such as "lhs: csr float32 2708x1433, 49216 entries". */
void print_outline(FILE *file, const char *name, const MXTensor *tensor);

/* Prints the outline, the range and mean of the stored values, and the first few of them. */
void print_preview(const char *name, const MXTensor *tensor);

#endif
