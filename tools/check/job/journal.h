/* What a job tells its parent. It lies in shared memory, so it outlives a job that dies. */
#ifndef OPDOCK_CHECK_JOURNAL_H
#define OPDOCK_CHECK_JOURNAL_H

#include <stdatomic.h>

#include <opdock/host.h>

#include "finding.h"

#define JOURNAL_MAX_FINDINGS 256
#define KERNEL_NAME_BYTES 256
#define CALL_TEXT_BYTES 1024
#define NO_KERNEL (-1)

/* A job is a fork of its parent, so both can read a pointer to a string literal. */
typedef struct Journal {
    _Atomic(const char *) hook; /* the plugin's code that is running, or NULL */
    Check blame;                /* for a death now */
    bool is_excused;            /* a death now is no fault of the plugin under test */
    bool has_ended;             /* the job finished, or explained its own death */
    bool has_died;
    bool has_fault;
    char circumstance[160];

    /* A case's call. */
    int kernel;
    bool kernel_ran;
    char kernel_name[KERNEL_NAME_BYTES];
    char call[CALL_TEXT_BYTES];
    char refusal[512];

    _Atomic int num_findings;
    Finding findings[JOURNAL_MAX_FINDINGS];
    /* The result of a job that runs alone, in a form that its parent knows. It starts as zeros. */
    _Alignas(16) char answer[1 << 20];
} Journal;

/* The running job's. */
extern Journal *journal;

/* Says what the job does from now on, as in "with scratch poisoned", and which check fails if that
 * kills it. Each finding's message ends with those words. */
__attribute__((format(printf, 2, 3))) void journal_stage(Check blame, const char *format, ...);
void journal_plain_stage(void);

/* Adds a finding, whose other fields the caller may fill. */
__attribute__((format(printf, 2, 3))) Finding *report(Check check, const char *format, ...);

/* Reports that the plugin's code ended the job, as in "called exit(3)". The stage's check takes the
 * place of `check`, if it has one. */
Finding *report_death(Check check, const char *what);

/* The host's failure in what the checker itself needs, such as a tensor, ends the job. */
#define REQUIRE(function, ...)                                                                     \
    do {                                                                                           \
        OpdockError required_error;                                                                \
        if (function(__VA_ARGS__, &required_error) != OPDOCK_OK) {                                 \
            give_up(required_error.message);                                                       \
        }                                                                                          \
    } while (0)
_Noreturn void give_up(const char *why);

/* Formats into an array of char, and cuts what does not fit. */
#define SET_TEXT(array, ...) set_text(array, sizeof(array), __VA_ARGS__)
#define ADD_TEXT(array, ...)                                                                       \
    set_text((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)
__attribute__((format(printf, 3, 4))) void set_text(char *text, size_t room, const char *format,
                                                    ...);

#endif
