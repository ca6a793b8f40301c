/* Writes gzip, bzip2, gzipped tar and zip. */
#ifndef OPDOCK_IO_PACK_H
#define OPDOCK_IO_PACK_H

#include "formats.h"

typedef OpdockStatus (*TensorWriter)(FILE *file, const MXTensor *tensor, OpdockError *error);

struct Packer {
    struct archive *archive;
    Packing packing;
};

/* Needs packer_close() even after a failure. */
OpdockStatus packer_open(Packer *packer, Packing packing, FILE *file, OpdockError *error);

/* Adds a member with what `write` makes of the tensor. gzip and bzip2 take only one. */
OpdockStatus packer_add(Packer *packer, const char *name, TensorWriter write,
                        const MXTensor *tensor, OpdockError *error);

/* Returns `status`, the result of the work so far, or else the failure to finish the archive. */
OpdockStatus packer_close(Packer *packer, OpdockStatus status, OpdockError *error);

#endif
