/* The operators of the plugin. Each is defined in the file of its name, and listed in plugin.c. */
#ifndef OPDOCK_SPARSE_OPERATORS_H
#define OPDOCK_SPARSE_OPERATORS_H

#include <opdock/plugin.h>

extern const OpdockOpDef cast_storage_op;
extern const OpdockOpDef dot_op;
extern const OpdockOpDef transpose_op;

#endif
