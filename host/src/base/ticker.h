/* A ticker is a thread that calls a function at intervals. */
#pragma once

#include <pthread.h>

#include "futex.h"

/* Set the first three fields, and leave the rest zero. */
typedef struct Ticker {
    void (*tick)(void *arg);
    void *arg;
    int64_t interval_ms;
    _Atomic pid_t owner; /* the process that has the thread, which a forked child does not */
    Futex stopping;
    pthread_t thread;
} Ticker;

/* Starts the thread unless this process has it. If that fails, the next call tries again. */
void ticker_start(Ticker *ticker);

/* Waits for the thread to end. No other thread may be using the ticker. */
void ticker_stop(Ticker *ticker);
