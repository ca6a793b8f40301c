/* A report holds what the checker has found, and can be written for people or for CI servers. */
#ifndef OPDOCK_CHECK_REPORT_H
#define OPDOCK_CHECK_REPORT_H

#include <limits.h>

#include "check/job/jobs.h"

#define EVERY_CASE (-1)

typedef struct CheckOptions {
    const char *program; /* as the user called it */
    const char *plugin;  /* a name or a path */
    const char *against; /* likewise, or NULL */
    const char *op;      /* NULL for all */
    const char *samples; /* further lines, or NULL */
    Device device;
    uint64_t seed;
    int max_cases; /* for each operator; 0 for no limit */
    int only_case; /* or EVERY_CASE */
    JobLimits limits;
    bool is_quiet; /* Nothing is printed while the checker runs. */
} CheckOptions;

/* A finding, and where it was made. An operator has one for each check that it fails. */
typedef struct Record {
    Finding finding;
    bool is_fault;   /* and not only a warning */
    int op;          /* its place in the report, or -1 for the plugin as a whole */
    int case_number; /* the first that shows it, or EVERY_CASE if it needs none */
    int num_cases;
    char kernel[KERNEL_NAME_BYTES];
    char call[CALL_TEXT_BYTES];
} Record;

typedef struct OpReport {
    char *name;
    int cases;   /* that ran and were checked */
    int refused; /* by the operator, as it may */
    int kernels;
    int kernels_run;
    bool samples_are_guessed;
    double seconds;
} OpReport;

typedef struct Report {
    const CheckOptions *options;
    char path[PATH_MAX];
    char name[256]; /* empty if the plugin does not load */
    char version[256];
    char glibc[32];
    OpReport *ops;
    int num_ops;
    Record *records;
    int num_records;
    double seconds;
} Report;

void report_free(Report *report);

typedef enum Verdict { PASSED, UNCHECKED, FAILED } Verdict;
extern const char *const verdict_names[];

#define WHOLE_REPORT (-2)
Verdict report_verdict(const Report *report, int op);

typedef struct Replay {
    char text[16384];
} Replay;

/* The shell command that shows a record again, in one process under gdb. */
Replay replay_command(const Report *report, const Record *record);

/* These print to standard output, with colour and progress on a terminal. print_finished() takes
 * -1 for the plugin as a whole. */
void print_progress(const Report *report, int op, int done, int total);
void print_finished(const Report *report, int op);
void print_summary(const Report *report);

/* Writes one test case for the file, and one for each operator. */
void write_junit(FILE *file, const Report *report);

#endif
