/* Recompressing stores a csr or csc matrix along its other axis. That is csr to csc and back if the
 * shape stays, and a transpose if the storage type does. */
#pragma once

#include <opdock/plugin.h>

/* This hook serves both forward and backward. */
OpdockHookFunction recompress;
