#include "ticker.h"

#include "threads.h"

static void *run_ticker(void *arg) {
    Ticker *ticker = arg;
    const struct timespec interval = {ticker->interval_ms / 1000,
                                      ticker->interval_ms % 1000 * 1000000};
    while (!ticker->stopping.value) {
        ticker->tick(ticker->arg);
        futex_sleep(&ticker->stopping, 0, &interval);
    }
    return NULL;
}

void ticker_start(Ticker *ticker) {
    const pid_t pid = getpid();
    if (ticker->owner != pid && atomic_exchange(&ticker->owner, pid) != pid &&
        !thread_start(&ticker->thread, "opdock-idle", run_ticker, ticker)) {
        ticker->owner = 0;
    }
}

void ticker_stop(Ticker *ticker) {
    if (ticker->owner == getpid()) {
        ticker->stopping.value = 1;
        futex_wake(&ticker->stopping);
        (void)pthread_join(ticker->thread, NULL);
    }
}
