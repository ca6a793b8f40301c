/* A result is a tensor that a call leaves for the user, with the file that it goes to. */
#ifndef OPDOCK_CLI_RESULTS_H
#define OPDOCK_CLI_RESULTS_H

#include "request.h"

typedef struct Result {
    const char *name;
    OpdockTensor **tensor; /* The call leaves it here. */
    const char *source;    /* An updated input was read from this file. An output has NULL. */
    const char *path;      /* -o gives this. With NULL, the result is summarised. */
} Result;

/* The outputs come first, and then the inputs that the operator updates. */
typedef struct Results {
    int count;
    Result items[2 * OPDOCK_MAX_ARGS];
} Results;

/* Lists the results of a bound request, and gives each -o to one. It refuses a file that cannot be
 * written, or whose writing would lose data. It returns an exit status. */
int results_plan(const Arguments *arguments, Request *request, Results *results);

/* Writes the results that have a file, and summarises the others. It returns an exit status. */
int results_deliver(const Results *results, bool verbose);

#endif
