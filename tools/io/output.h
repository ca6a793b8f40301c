/* An output file appears whole or not at all. Each is written under another name in the same
 * folder, and all are renamed at the end.
 *
 *   output_open -> writes to the file -> output_close, for each; then outputs_finish
 *
 * Until then, a signal that ends the process removes them. So the list belongs to the process. */
#ifndef OPDOCK_IO_OUTPUT_H
#define OPDOCK_IO_OUTPUT_H

#include "destination.h"
#include "io.h"

/* `path` must last until outputs_finish(). */
OpdockStatus output_open(const char *path, FILE **file, OpdockError *error);

/* Returns `status`, the result of the work so far, or else the failure of any write to the file. */
OpdockStatus output_close(FILE *file, OpdockStatus status, OpdockError *error);

/* Puts the files in place if `status`, which it passes on, is no failure, and else removes them. */
OpdockStatus outputs_finish(OpdockStatus status, OpdockError *error);

#endif
