#include "cause.h"

#include <string.h>

/* This has no padding, and no pointer, so that any copy of an error is whole. */
typedef struct StoredCause {
    char argument[128], array[16];
    int64_t kind, position, value, limit;
    uint64_t seal;
} StoredCause;

enum { STORED_AT = sizeof((OpdockError){0}.message) - sizeof(StoredCause) };

/* This is FNV-1a. */
static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001B3U;
    }
    return hash;
}

/* Programs write their own messages into errors that the host has used. The seal ties a cause to
 * its text, so that it is never taken for the cause of a later one. */
static uint64_t seal_of(const OpdockError *error, const StoredCause *stored) {
    const uint64_t text =
        hash_bytes(0xCBF29CE484222325U, error->message, strnlen(error->message, STORED_AT));
    return hash_bytes(text, (const char *)stored, offsetof(StoredCause, seal));
}

/* Part of a name could be another name, so one that does not fit is left out. */
static void store_name(char *place, size_t room, const char *name) {
    if (name && strlen(name) < room) {
        (void)stpcpy(place, name);
    }
}

void cause_store(OpdockError *error, const Cause *cause) {
    StoredCause stored = {.kind = cause->kind,
                          .position = cause->position,
                          .value = cause->value,
                          .limit = cause->limit};
    store_name(stored.argument, sizeof stored.argument, cause->argument);
    store_name(stored.array, sizeof stored.array, cause->array);
    error->message[STORED_AT - 1] = '\0';
    stored.seal = seal_of(error, &stored);
    memcpy(error->message + STORED_AT, &stored, sizeof stored);
}

static const char *name_within(const OpdockError *error, size_t offset) {
    const char *name = error->message + STORED_AT + offset;
    return *name ? name : NULL;
}

bool cause_load(const OpdockError *error, Cause *cause) {
    StoredCause stored;
    memcpy(&stored, error->message + STORED_AT, sizeof stored);
    if (stored.kind == OPDOCK_CAUSE_NONE || stored.seal != seal_of(error, &stored)) {
        return false;
    }
    *cause = (Cause){.kind = (OpdockCause)stored.kind,
                     .argument = name_within(error, offsetof(StoredCause, argument)),
                     .array = name_within(error, offsetof(StoredCause, array)),
                     .position = stored.position,
                     .value = stored.value,
                     .limit = stored.limit};
    return true;
}
