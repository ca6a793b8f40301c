#include "failing_heap.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

_Atomic int64_t allocations, live, doomed = -1;

void *__real_malloc(size_t bytes);
int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
char *__real_realpath(const char *path, char *resolved);
void __real_free(void *block);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes);
char *__wrap_realpath(const char *path, char *resolved);
char *__wrap_strdup(const char *text);
void __wrap_free(void *block);

static bool may_allocate(void) {
    const bool allowed = allocations++ != doomed;
    live += allowed;
    errno = allowed ? errno : ENOMEM;
    return allowed;
}

void *__wrap_malloc(size_t bytes) {
    return may_allocate() ? __real_malloc(bytes) : NULL;
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    return may_allocate() ? __real_posix_memalign(block, alignment, bytes) : ENOMEM;
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    void *block = NULL;
    return __wrap_posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

void *__wrap_calloc(size_t count, size_t bytes) {
    void *block = __wrap_aligned_alloc(16, count * bytes);
    return block ? memset(block, 0, count * bytes) : NULL;
}

char *__wrap_realpath(const char *path, char *resolved) {
    return resolved || may_allocate() ? __real_realpath(path, resolved) : NULL;
}

char *__wrap_strdup(const char *text) {
    char *copy = __wrap_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void __wrap_free(void *block) {
    live -= block != NULL;
    __real_free(block);
}
