/* What would break a caller who moves from an older build of a plugin to this one. */
#ifndef OPDOCK_CHECK_AGAINST_H
#define OPDOCK_CHECK_AGAINST_H

#include "check/harness/plan.h"

/* Returns whether the new version number admits changes that break callers. */
bool compare_descriptors(const char *path, const char *old_path);

/* A job: draws a call for the old operator, if there is one, and runs it on both. */
void compare_results(const Subject *subject, const char *old_path, int number);

#endif
