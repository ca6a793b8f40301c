/* Checks a plugin's file, and what loading it does. */
#ifndef OPDOCK_CHECK_FILE_H
#define OPDOCK_CHECK_FILE_H

#include "check/job/journal.h"

/* The answer of the first job. */
typedef struct Survey {
    bool is_loaded;
    bool is_adapted;      /* it has no opdock_plugin, so the host loads it through an adapter */
    bool admits_breaking; /* by its version, against the older plugin's */
    char name[256];
    char version[256];
    char glibc[32]; /* the newest version that it needs, if any */
    int num_ops;
    char ops[1 << 19]; /* the names, one after another */
} Survey;

/* A job. `old_path` may be NULL. */
void survey_plugin(const char *path, const char *old_path);

#endif
