#include "loaded.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "alias.h"
#include "base/error.h"
#include "base/futex.h"
#include "image.h"

/* A larger dependency, such as cuBLAS, goes on sharing its pages with other processes. */
enum { LARGEST_DEPENDENCY = 64 << 20 };

/* A record says what a library's file held when it was loaded. */
typedef struct Record {
    struct Record *next;
    struct stat file;
    uint64_t digest;
    /* This mapping is never read. The loader knows the library by its inode, whose number must not
     * pass to another file when this one is deleted. */
    void *pin;
    Alias alias;
    const void *address;
    char name[LIBRARY_NAME_BYTES];
} Record;

/* ---- The list ------------------------------------------------------------------------------ */

/* Hosts share this list, as they share the loader's. Each change is one store, so a forked child
 * can take over the lock from a thread that it does not have. */
static Record *records;
static Futex owner; /* the process that has the lock, or 0 */
static _Atomic pthread_t holder;

/* Returns false if this thread has the lock already, since a constructor may load a library. */
static bool lock(void) {
    const uint32_t pid = (uint32_t)getpid();
    while (atomic_exchange(&owner.value, pid) == pid) {
        if (pthread_equal(holder, pthread_self())) {
            return false;
        }
        futex_sleep(&owner, pid, NULL);
    }
    holder = pthread_self();
    return true;
}

static void unlock(bool locked) {
    if (locked) {
        holder = 0;
        owner.value = 0;
        futex_wake(&owner);
    }
}

static void record_free(Record *record) {
    if (record) {
        if (record->pin != MAP_FAILED) {
            (void)munmap(record->pin, 1);
        }
        alias_close(&record->alias);
        free(record);
    }
}

static uint64_t mix(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9E3779B97F4A7C15U;
    return digest ^ digest >> 32;
}

/* Files that differ in one word have different digests, since each step is invertible. There are
 * four chains, because each step of one has to wait for the last. */
static bool digest_file(int file, uint64_t *digest) {
    uint64_t words[2048];
    uint64_t a = 0, b = 0, c = 0, d = 0;
    ssize_t got = 0;
    for (off_t offset = 0; (got = pread(file, words, sizeof words, offset)) > 0; offset += got) {
        memset((char *)words + got, 0, -(size_t)got % (4 * sizeof *words));
        for (size_t i = 0; i * sizeof *words < (size_t)got; i += 4) {
            a = mix(a, words[i]);
            b = mix(b, words[i + 1]);
            c = mix(c, words[i + 2]);
            d = mix(d, words[i + 3]);
        }
    }
    *digest = mix(mix(mix(mix(0, a), b), c), d);
    return got == 0;
}

/* Returns NULL and sets errno on failure. */
static Record *record_new(int file) {
    Record *record = calloc(1, sizeof *record);
    if (!record) {
        return NULL;
    }
    record->alias = NO_ALIAS;
    record->pin = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file, 0);
    if (record->pin == MAP_FAILED || fstat(file, &record->file) != 0 ||
        !digest_file(file, &record->digest)) {
        record_free(record);
        return NULL;
    }
    return record;
}

static void record_add(Record *record, const Image *image) {
    record->address = image_address(image);
    memcpy(record->name, image->name, sizeof record->name);
    record->next = records;
    atomic_thread_fence(memory_order_release);
    records = record;
}

/* Only the loader knows when a library goes: others may hold it too, and some never unload. */
static void forget_unloaded(void) {
    for (Record **link = &records; *link;) {
        Record *record = *link;
        Dl_info found;
        if (dladdr(record->address, &found) && strcmp(found.dli_fname, record->name) == 0) {
            link = &record->next;
        } else {
            *link = record->next;
            record_free(record);
        }
    }
}

static bool is_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* ---- Opening ------------------------------------------------------------------------------- */

static void detach_dependency(const Image *image) {
    const int file = open(image->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return;
    }
    Record *record = lseek(file, 0, SEEK_END) <= LARGEST_DEPENDENCY ? record_new(file) : NULL;
    (void)close(file);
    if (record) {
        image_detach(image);
        record_add(record, image);
    }
}

/* Takes over *record, for a library that this thread has just loaded. */
static void detach_and_record(Record **record, void *library, const char *folder) {
    Image image;
    if (!image_find(library, folder, 0, &image)) {
        return;
    }
    if ((*record)->alias.copy < 0) {
        image_detach(&image);
    }
    record_add(*record, &image);
    *record = NULL;
    for (int number = 1; image_find(library, folder, number, &image); number++) {
        detach_dependency(&image);
    }
}

/* Loads the file itself, which suits debuggers and profilers best. Leaves *library NULL if it was
 * replaced meanwhile, since the record is then of another file. */
static OpdockStatus open_in_place(Record **record, const char *folder, const char *name,
                                  void **library, OpdockError *error) {
    char path[PATH_MAX];
    bool is_new = false;
    struct stat now;
    if (snprintf(path, sizeof path, "%s%s", folder, name) >= PATH_MAX) {
        return FAIL(error, OPDOCK_INVALID, "its path is too long");
    }
    OPDOCK_TRY(library_open(path, &(*record)->file, library, &is_new, error));
    if (stat(path, &now) != 0 || !is_same_inode(&now, &(*record)->file)) {
        (void)dlclose(*library);
        *library = NULL;
    } else if (is_new) { /* else the program has loaded it by itself, and may be using it */
        detach_and_record(record, *library, folder);
    }
    return OPDOCK_OK;
}

static OpdockStatus open_locked(Record **record, int file, const char *path, bool needs_copy,
                                void **library, OpdockError *error) {
    const char *name = strrchr(path, '/') + 1;
    needs_copy |= strchr(name, '$') != NULL;
    *library = NULL;
    forget_unloaded();
    for (const Record *earlier = records; earlier; earlier = earlier->next) {
        if (!is_same_inode(&earlier->file, &(*record)->file)) {
            continue;
        }
        if (earlier->digest == (*record)->digest &&
            (*library = dlopen(earlier->name, RTLD_NOW | RTLD_NOLOAD))) {
            return OPDOCK_OK;
        }
        needs_copy |= earlier->alias.copy < 0;
    }
    char folder[PATH_MAX];
    OPDOCK_TRY(alias_folder(&(*record)->alias, path, folder, error));
    if (!needs_copy) {
        OPDOCK_TRY(open_in_place(record, folder, name, library, error));
    }
    if (!*library) {
        OPDOCK_TRY(alias_open_copy(&(*record)->alias, file, folder, name, library, error));
        detach_and_record(record, *library, folder);
    }
    return OPDOCK_OK;
}

static OpdockStatus open_file(int file, const char *path, bool needs_copy, void **library,
                              OpdockError *error) {
    OPDOCK_TRY(library_check_file(file, error));
    Record *record = record_new(file);
    if (!record) {
        return errno == ENOMEM ? out_of_memory(error)
                               : FAIL(error, OPDOCK_FAILED, "it cannot be read: %m");
    }
    const bool locked = lock();
    const OpdockStatus status = open_locked(&record, file, path, needs_copy, library, error);
    unlock(locked);
    record_free(record);
    return status;
}

OpdockStatus loaded_open(const char *path, void **library, OpdockError *error) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return FAIL(error, OPDOCK_FAILED, "%m");
    }
    const OpdockStatus status = open_file(file, path, false, library, error);
    (void)close(file);
    return status;
}

OpdockStatus loaded_open_copy(int file, const char *path, void **library, OpdockError *error) {
    return open_file(file, path, true, library, error);
}

void loaded_close(void *library) {
    const bool locked = lock();
    (void)dlclose(library);
    forget_unloaded();
    unlock(locked);
}
