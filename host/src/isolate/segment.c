#include "segment.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/* The oldest glibc that opdock serves lacks MADV_COLLAPSE and F_SEAL_FUTURE_WRITE. */
enum { ADVICE_COLLAPSE = 25, SEAL_FUTURE_WRITE = 0x10 };

/* Only a handler can tell a parent that it has forked, and handlers belong to the process. */
static _Atomic uint64_t forks_begun, forks_ended;
static pthread_once_t counting = PTHREAD_ONCE_INIT;
static bool counts_forks;

static void begin_fork(void) {
    forks_begun++;
}

static void end_fork_in_parent(void) {
    forks_ended++;
}

static void end_fork_in_child(void) {
    forks_ended = forks_begun;
}

static void count_forks(void) {
    counts_forks = pthread_atfork(begin_fork, end_fork_in_parent, end_fork_in_child) == 0;
}

/* Systems seldom give shared memory huge pages unasked, and a kernel that gathers rows needs them.
 * Each needs a small page to start from. */
static void make_pages_huge(uint8_t *data, size_t bytes) {
    for (size_t at = 0; at + HUGE_PAGE_BYTES <= bytes; at += HUGE_PAGE_BYTES) {
        data[at] = 0;
    }
    (void)madvise(data, bytes, ADVICE_COLLAPSE);
}

static bool map_file(Segment *segment, int file) {
    const int protection = PROT_READ | PROT_WRITE;
    const int seals =
        F_SEAL_SHRINK | F_SEAL_GROW | (segment->access == ACCESS_READ ? SEAL_FUTURE_WRITE : 0);
    if (ftruncate(file, (off_t)segment->bytes) != 0) {
        return false;
    }
    segment->data = map_aligned(segment->bytes, protection, MAP_SHARED, file);
    if (segment->data && segment->bytes % HUGE_PAGE_BYTES == 0) { /* which a mailbox's is not */
        make_pages_huge(segment->data, segment->bytes);
    }
    return segment->data && fcntl(file, F_ADD_SEALS, seals) == 0 &&
           (segment->access != ACCESS_RESULT ||
            mmap(segment->data, segment->bytes, protection, MAP_PRIVATE | MAP_FIXED, file, 0) !=
                MAP_FAILED);
}

Segment *segment_new(size_t bytes, Access access, int *file) {
    (void)pthread_once(&counting, count_forks);
    Segment *segment = malloc(sizeof *segment);
    if (!segment) {
        return NULL;
    }
    *segment = (Segment){.references = 1, .bytes = bytes, .access = access, .forks = forks_ended};
    *file = memfd_create("opdock", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file >= 0 && map_file(segment, *file)) {
        return segment;
    }
    const int failure = errno;
    if (*file >= 0) {
        (void)close(*file);
    }
    segment_release(segment);
    errno = failure;
    return NULL;
}

void segment_release(Segment *segment) {
    if (segment && references_drop(&segment->references)) {
        if (segment->data) {
            (void)munmap(segment->data, segment->bytes);
        }
        free(segment);
    }
}

/* The pages that the caller has written to would hide those of the next result. If they are locked
 * and stay, the segment is not used again. */
void segment_give_back(void *segment) {
    Segment *given = segment;
    if (madvise(given->data, given->bytes, MADV_DONTNEED) != 0) {
        given->forks = UINT64_MAX;
    }
    segment_release(given);
}

bool segment_is_free(const Segment *segment) {
    return segment->access != ACCESS_RESULT ||
           (segment->references == 1 && counts_forks && segment->forks == forks_begun);
}
