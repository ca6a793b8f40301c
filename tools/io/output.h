/* A file that appears whole or not at all: it is written under another name in the same folder,
 * and renamed at the end. One may be open at a time. */
#ifndef OPDOCK_IO_OUTPUT_H
#define OPDOCK_IO_OUTPUT_H

#include <limits.h>

#include "io.h"

typedef struct Output {
    FILE *file;
    const char *path;
    char target[PATH_MAX]; /* `path`, or where its link points */
} Output;

/* Until the output is committed or abandoned, a signal that ends the process removes it. */
OpdockStatus output_open(Output *output, const char *path, OpdockError *error);

/* Fails, and abandons the output, if any write to its file has failed. */
OpdockStatus output_commit(Output *output, OpdockError *error);
void output_abandon(Output *output);

#endif
