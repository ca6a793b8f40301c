/* A host and its worker share two mailboxes, each written by one of them, and a socket. Messages
 * and small arrays go through the mailboxes. The socket carries notes: it wakes a side that sleeps,
 * passes files, and tells of the worker's end. */
#pragma once

#include <stdatomic.h>

#include "wire.h"

/* A worker serves only the library that it was built with. Raise the number with any change. */
#define CHANNEL_VERSION OPDOCK_RELEASE "/2"

enum { WORKER_SOCKET = 3 }; /* the descriptor under which a worker finds its end */
enum { MESSAGE_BYTES = 16 << 20, SMALL_ARRAYS_BYTES = 4 << 20, HUGE_PAGE_BYTES = 2 << 20 };

/* A segment is a file in memory that both sides map. The first two are the mailboxes. */
enum { ORDERS_SEGMENT, REPLIES_SEGMENT, MAX_SEGMENTS = 2048 };

typedef enum Access {
    ACCESS_READ,  /* the worker can only read it */
    ACCESS_WRITE, /* it can write too, and the host copies what it needs */
    ACCESS_RESULT /* it can write during one call, and the caller then gets these very pages */
} Access;

/* Pages that no message has reached take no memory. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): one side spins on `posted`
typedef struct Mailbox {
    _Atomic uint32_t sleeps;              /* so its owner needs a NOTE_WAKE */
    _Atomic uint32_t cancels;             /* the host wants the running call to stop */
    _Atomic uint32_t starved;             /* the worker is dying for lack of memory */
    _Alignas(64) _Atomic uint32_t taken;  /* the number of orders that the worker has begun */
    _Alignas(64) _Atomic uint32_t posted; /* the number of messages so far */
    _Atomic uint32_t length;              /* of the last one */
    _Atomic uint32_t notes;               /* the host has sent this many, besides NOTE_WAKE */
    _Atomic int32_t cpu;                  /* on which its owner last posted */
    uint8_t message[MESSAGE_BYTES];
    _Alignas(64) uint8_t arrays[SMALL_ARRAYS_BYTES];
} Mailbox;

typedef enum NoteKind {
    NOTE_WAKE = 1,
    NOTE_MAP,     /* segment `number` comes with this, and has `access` and `bytes` */
    NOTE_UNMAP,   /* segment `number` */
    NOTE_LIBRARY, /* a copy of the plugin's file comes with this */
    NOTE_KILLED,  /* the worker has died of signal `number` */
    NOTE_EXITED   /* it has exited with status `number` */
} NoteKind;

typedef struct Note {
    int32_t kind, number;
    int64_t access, bytes;
} Note;

/* `file` may be -1. A NOTE_WAKE never waits for room, since a full socket wakes its reader too. */
bool note_send(int socket, Note note, int file);

/* Waits for a note, and returns false once the other side has closed. One of the wrong size has
 * kind 0. If `file` is not NULL, it gets the file that came too, or -1. */
bool note_receive(int socket, Note *note, int *file);

static inline Wire mailbox_writer(Mailbox *own) {
    return (Wire){.at = own->message, .end = own->message + MESSAGE_BYTES};
}

/* Publishes what `wire` has written as message `number`. Returns whether the other side sleeps. */
bool mailbox_post(Mailbox *own, const Wire *wire, uint32_t number, const Mailbox *other);

/* Waits a few tens of microseconds for a message after number `seen`, and says whether one came. */
bool mailbox_spin(const Mailbox *other, uint32_t seen);

/* This is mmap(), at an address at which a large mapping can have huge pages. NULL is failure. */
void *map_aligned(size_t bytes, int protection, int flags, int file);

int64_t monotonic_ns(void);
