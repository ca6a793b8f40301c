#include "link.h"

#include <signal.h>
#include <unistd.h>

#include "wire/messages.h"

/* The embedder is asked this often whether to stop, and a hook then has this long to do so. */
enum { ASKING_MS = 50, GRACE_MS = 200, MS = 1000000 };
enum { SECONDS_TO_TIDY = 30 };

OpdockStatus link_open(Link *link, const Allowance *allowance, OpdockError *error) {
    *link = (Link){.allowance = allowance};
    OPDOCK_TRY(process_start(allowance->host->worker_program, &link->process, error));
    for (int i = ORDERS_SEGMENT; i <= REPLIES_SEGMENT; i++) {
        const Access access = i == ORDERS_SEGMENT ? ACCESS_READ : ACCESS_WRITE;
        int file = -1;
        link->mailboxes[i] = segment_new(sizeof(Mailbox), access, &file);
        if (!link->mailboxes[i]) {
            error_set(error, OPDOCK_NO_MEMORY, "there is no shared memory for a worker: %m");
            link_close(link, true);
            return OPDOCK_NO_MEMORY;
        }
        link_note(link, (Note){NOTE_MAP, i, access, sizeof(Mailbox)}, file);
        (void)close(file);
    }
    link->orders = (Mailbox *)link->mailboxes[ORDERS_SEGMENT]->data;
    link->replies = (Mailbox *)link->mailboxes[REPLIES_SEGMENT]->data;
    return OPDOCK_OK;
}

/* A child leaves the descriptors open, since it may have closed them and used their numbers anew.
 */
void link_close(Link *link, bool owns_worker) {
    if (owns_worker) {
        process_end(&link->process);
    }
    segment_release(link->mailboxes[ORDERS_SEGMENT]);
    segment_release(link->mailboxes[REPLIES_SEGMENT]);
    free(link->copy);
}

void link_note(Link *link, Note note, int file) {
    link->is_lost = link->is_lost || !process_send(&link->process, note, file);
    link->notes++;
}

Wire *link_begin(Link *link, int32_t order, const char *hook) {
    if (hook) {
        const double timeout = link->is_tidying ? SECONDS_TO_TIDY : link->allowance->timeout;
        link->hook = hook;
        link->deadline =
            timeout > 0 && timeout < 1e9 ? monotonic_ns() + (int64_t)(timeout * 1e9) : 0;
        link->interrupted = false;
        if (link->orders->cancels) {
            link->orders->cancels = false;
        }
    }
    link->order = mailbox_writer(link->orders);
    (void)wire_int(&link->order, order);
    return &link->order;
}

/* ---- Ways to lose a worker ----------------------------------------------------------------- */

static OpdockStatus refuse_nonsense(Link *link, OpdockError *error) {
    link->is_lost = true;
    return FAIL_BECAUSE(error, OPDOCK_BAD_PLUGIN,
                        CAUSE(OPDOCK_CAUSE_WORKER_ENDED, .value = SIGKILL),
                        "its worker sent nonsense in %s, and was ended with SIGKILL; the plugin "
                        "has written to memory or to a file that is not its own",
                        link->hook);
}

static void name_memory_limit(const Link *link, OpdockError *error) {
    if (link->allowance->memory_limit) {
        error_append(error, "; its memory limit is %" PRId64 " bytes",
                     link->allowance->memory_limit);
    }
}

/* Returns NULL for a signal that seldom ends a process. */
static const char *signal_name(int64_t number) {
    static const char *const names[] = {
        [SIGABRT] = "ABRT", [SIGALRM] = "ALRM", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
        [SIGHUP] = "HUP",   [SIGILL] = "ILL",   [SIGINT] = "INT",   [SIGKILL] = "KILL",
        [SIGPIPE] = "PIPE", [SIGQUIT] = "QUIT", [SIGSEGV] = "SEGV", [SIGSYS] = "SYS",
        [SIGTERM] = "TERM", [SIGTRAP] = "TRAP", [SIGXCPU] = "XCPU", [SIGXFSZ] = "XFSZ"};
    return number >= 0 && number < COUNT_OF(names) ? names[number] : NULL;
}

static OpdockStatus report_death(Link *link, Note note, OpdockError *error) {
    if (note.kind != NOTE_KILLED && note.kind != NOTE_EXITED) {
        return refuse_nonsense(link, error);
    }
    link->is_lost = link->was_killed = true;
    const bool starved = link->replies->starved;
    const OpdockStatus status = starved ? OPDOCK_NO_MEMORY : OPDOCK_BAD_PLUGIN;
    const char *name = note.kind == NOTE_KILLED ? signal_name(note.number) : NULL;
    error_set(error, status, "its worker %s", starved ? "ran out of memory and " : "");
    if (name) {
        error_append(error, "died of SIG%s in %s", name, link->hook);
    } else {
        error_append(error, "%s %d in %s",
                     note.kind == NOTE_KILLED ? "died of signal" : "exited with status",
                     note.number, link->hook);
    }
    if (starved) {
        name_memory_limit(link, error);
    }
    error_set_cause(error, CAUSE(OPDOCK_CAUSE_WORKER_ENDED,
                                 .value = note.kind == NOTE_KILLED ? note.number : 0));
    return status;
}

static OpdockStatus report_interruption(OpdockError *error) {
    return FAIL(error, OPDOCK_INTERRUPTED, "it was interrupted");
}

static OpdockStatus report_timeout(Link *link, OpdockError *error) {
    link->is_lost = true;
    return link->interrupted
               ? report_interruption(error)
               : FAIL_BECAUSE(error, OPDOCK_FAILED, CAUSE(OPDOCK_CAUSE_TIMEOUT),
                              "%s outlasted the timeout of %g s, so its worker was ended with "
                              "SIGKILL",
                              link->hook, link->allowance->timeout);
}

/* ---- Waiting ------------------------------------------------------------------------------- */

static void ask_embedder(Link *link) {
    const OpdockHost *host = link->allowance->host;
    if (host->interrupted && !link->interrupted && host->interrupted(host->context)) {
        link->interrupted = true;
        link->orders->cancels = true;
        link->deadline = monotonic_ns() + (int64_t)GRACE_MS * MS;
    }
}

static int milliseconds_to_sleep(const Link *link) {
    const int64_t left = link->deadline ? (link->deadline - monotonic_ns() + MS - 1) / MS : INT_MAX;
    const int64_t most = link->allowance->host->interrupted ? ASKING_MS : INT_MAX;
    return (int)(left < 0 ? 0 : left < most ? left : most);
}

static OpdockStatus sleep_until_reply(Link *link, OpdockError *error) {
    const int64_t first_asking = monotonic_ns() + (int64_t)ASKING_MS * MS;
    while (link->replies->posted == link->posted - 1) {
        const int milliseconds = milliseconds_to_sleep(link);
        const Note note = process_receive(&link->process, milliseconds);
        if (note.kind != NOTE_WAKE) {
            return report_death(link, note, error);
        }
        if (link->replies->posted != link->posted - 1) {
            break;
        }
        if (!milliseconds) {
            return report_timeout(link, error);
        }
        if (!link->is_tidying && monotonic_ns() >= first_asking) {
            ask_embedder(link);
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus post_and_wait(Link *link, OpdockError *error) {
    if (link->is_lost) { /* a note could not be sent */
        const Note note = process_receive(&link->process, 0);
        return note.kind == NOTE_WAKE
                   ? FAIL(error, OPDOCK_FAILED, "its worker could not be sent memory in %s",
                          link->hook)
                   : report_death(link, note, error);
    }
    atomic_store_explicit(&link->orders->notes, link->notes, memory_order_relaxed);
    if (mailbox_post(link->orders, &link->order, ++link->posted, link->replies)) {
        (void)process_send(&link->process, (Note){.kind = NOTE_WAKE}, -1);
    }
    if (mailbox_spin(link->replies, link->posted - 1)) {
        link->has_begun = true;
        return OPDOCK_OK;
    }
    link->orders->sleeps = true;
    const OpdockStatus status = sleep_until_reply(link, error);
    link->orders->sleeps = false;
    link->has_begun |= status == OPDOCK_OK || link->replies->taken != link->posted - 1;
    return status;
}

/* ---- Replies ------------------------------------------------------------------------------- */

static OpdockStatus copy_reply(Link *link, OpdockError *error) {
    const size_t length = link->replies->length;
    if (link->replies->posted != link->posted || !length || length > MESSAGE_BYTES) {
        return refuse_nonsense(link, error);
    }
    if (length > link->copy_bytes) {
        free(link->copy);
        link->copy = malloc(length);
        link->copy_bytes = link->copy ? length : 0;
    }
    if (!link->copy) {
        link->is_lost = true;
        return out_of_memory(error);
    }
    memcpy(link->copy, link->replies->message, length);
    link->reply = (Wire){.at = link->copy, .end = link->copy + length, .reads = true};
    return OPDOCK_OK;
}

/* What a plugin has leaked would keep its worker at the limit, so that one is ended. */
static OpdockStatus report_failure(Link *link, OpdockError *error) {
    OpdockError failure;
    wire_error(&link->reply, &failure);
    link->reply.broken |= failure.code == OPDOCK_INTERRUPTED;
    OPDOCK_TRY(link_check_reply(link, error));
    if (failure.code == OPDOCK_NO_MEMORY && link->allowance->memory_limit) {
        link->is_lost = true;
        error_append(&failure, ", so its worker was ended with SIGKILL in %s", link->hook);
        name_memory_limit(link, &failure);
        error_set_cause(&failure, CAUSE(OPDOCK_CAUSE_WORKER_ENDED, .value = SIGKILL));
    }
    error_copy(error, &failure);
    return failure.code;
}

OpdockStatus link_exchange(Link *link, bool *asks, OpdockError *error) {
    if (link->order.broken) {
        return FAIL(error, OPDOCK_INVALID,
                    "its attributes take more than the %d MiB that reach a worker",
                    MESSAGE_BYTES >> 20);
    }
    OpdockStatus status = post_and_wait(link, error);
    status = status ?: copy_reply(link, error);
    const int64_t kind = status == OPDOCK_OK ? wire_int(&link->reply, 0) : 0;
    if (link->interrupted) {
        link->is_lost |= link->holds_state || (kind != REPLY_DONE && kind != REPLY_FAILED);
        return report_interruption(error);
    }
    OPDOCK_TRY(status);
    if (asks) {
        *asks = kind == REPLY_ASK;
    }
    if (asks && *asks && link->deadline && monotonic_ns() > link->deadline) {
        return report_timeout(link, error);
    }
    return kind == REPLY_DONE || (asks && *asks) ? OPDOCK_OK
           : kind == REPLY_FAILED                ? report_failure(link, error)
                                                 : refuse_nonsense(link, error);
}

OpdockStatus link_check_reply(Link *link, OpdockError *error) {
    return link->reply.broken || link->reply.at != link->reply.end ? refuse_nonsense(link, error)
                                                                   : OPDOCK_OK;
}
