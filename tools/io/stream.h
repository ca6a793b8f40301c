/* A window on a sequence of bytes that comes from a file, or from unpacking another stream. */
#ifndef OPDOCK_IO_STREAM_H
#define OPDOCK_IO_STREAM_H

#include "io.h"

/* The most that can be looked at at once, and so the longest line or header. */
#define STREAM_WINDOW ((size_t)256 << 10)

/* Gives up to `room` further bytes, and none only at the end. */
typedef OpdockStatus (*StreamPull)(void *source, char *into, size_t room, size_t *got,
                                   OpdockError *error);

typedef struct Stream {
    char *next; /* the unread bytes of the window; a reader advances this */
    char *end;  /* a reader may write one sentinel here */
    bool ended; /* nothing follows the window */
    char *buffer;
    StreamPull pull;
    void *source;
} Stream;

OpdockStatus stream_open(Stream *stream, StreamPull pull, void *source, OpdockError *error);
void stream_close(Stream *stream);

static inline size_t stream_available(const Stream *stream) {
    return (size_t)(stream->end - stream->next);
}

/* Makes `wanted` bytes available, or as many as are left or fit. It may move them. */
OpdockStatus stream_fill(Stream *stream, size_t wanted, OpdockError *error);

/* Reads and drops the rest, so that a checksum at the end gets verified. */
OpdockStatus stream_drain(Stream *stream, OpdockError *error);

/* Whether the available bytes have this string literal at `offset`. */
#define stream_has(stream, offset, literal)                                                        \
    (stream_available(stream) >= (offset) + sizeof(literal) - 1 &&                                 \
     memcmp((stream)->next + (offset), literal, sizeof(literal) - 1) == 0)

#endif
