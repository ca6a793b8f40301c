/* A report for people, and one for CI servers. */
#ifndef OPDOCK_CHECK_REPORT_H
#define OPDOCK_CHECK_REPORT_H

#include "check.h"

/* Prints each operator as it finishes, with colour and progress on a terminal. */
extern const Listener terminal_listener;
void print_summary(const Report *report);

/* One test case for the file, and one for each operator. */
void write_junit(FILE *file, const Report *report);

#endif
