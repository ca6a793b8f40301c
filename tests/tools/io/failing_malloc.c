/* Preloaded, it fails allocation number $FAILING_ALLOCATION of a process, whichever library asks.
 * On standard error it names that library and, at exit, counts the blocks that are left. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(default)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *ptr);

static long countdown = -1;
static long live;

__attribute__((constructor)) static void start(void) {
    countdown = strtol(getenv("FAILING_ALLOCATION") ?: "-1", NULL, 10);
}

__attribute__((destructor)) static void finish(void) {
    (void)fprintf(stderr, "blocks left: %ld\n", live);
}

static bool grant(bool is_new, void *caller) {
    if (countdown-- != 0) {
        live += is_new;
        return true;
    }
    Dl_info library;
    (void)fprintf(stderr, "failed in %s\n", dladdr(caller, &library) ? library.dli_fname : "");
    errno = ENOMEM;
    return false;
}
#define GRANT(is_new) grant(is_new, __builtin_return_address(0))

void *malloc(size_t size) {
    return GRANT(true) ? __libc_malloc(size) : NULL;
}

void *calloc(size_t nmemb, size_t size) {
    return GRANT(true) ? __libc_calloc(nmemb, size) : NULL;
}

void *realloc(void *ptr, size_t size) {
    return GRANT(!ptr) ? __libc_realloc(ptr, size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size) {
    return GRANT(true) ? __libc_memalign(alignment, size) : NULL;
}

int posix_memalign(void **memptr, size_t alignment, size_t size) {
    return GRANT(true) && (*memptr = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

void free(void *ptr) {
    live -= ptr != NULL;
    __libc_free(ptr);
}
