/* Fails each allocation in turn. This program replaces malloc(), so that takes in the allocations
 * of plugins, and those that the C library makes for the host, as in dlopen(). */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support.h"
#include "workload.h"

/* ---- The heap ------------------------------------------------------------------------------ */

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
/* The sanitizer calls these before it has started. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#define REPLACEMENT UNCHECKED __attribute__((visibility("default")))

void *REAL(malloc)(size_t bytes);
void *REAL(calloc)(size_t count, size_t bytes);
void *REAL(realloc)(void *block, size_t bytes);
void *REAL(memalign)(size_t alignment, size_t bytes);
void REAL(free)(void *block);

static _Atomic int64_t allocations, live;
static int64_t first_doomed = -1, last_doomed = -1;

UNCHECKED static bool may_allocate(bool is_new) {
    const int64_t number = allocations++;
    if (number >= first_doomed && number <= last_doomed) {
        errno = ENOMEM;
        return false;
    }
    live += is_new;
    return true;
}

REPLACEMENT void *malloc(size_t size) {
    return may_allocate(true) ? REAL(malloc)(size) : NULL;
}

REPLACEMENT void *calloc(size_t nmemb, size_t size) {
    return may_allocate(true) ? REAL(calloc)(nmemb, size) : NULL;
}

REPLACEMENT void *realloc(void *ptr, size_t size) {
    return may_allocate(!ptr) ? REAL(realloc)(ptr, size) : NULL;
}

REPLACEMENT void *aligned_alloc(size_t alignment, size_t size) {
    return may_allocate(true) ? REAL(memalign)(alignment, size) : NULL;
}

REPLACEMENT int posix_memalign(void **memptr, size_t alignment, size_t size) {
    *memptr = may_allocate(true) ? REAL(memalign)(alignment, size) : NULL;
    return *memptr ? 0 : ENOMEM;
}

REPLACEMENT void free(void *ptr) {
    live -= ptr != NULL;
    REAL(free)(ptr);
}

/* AddressSanitizer allocates behind our back, and finds leaks by itself. */
static int64_t blocks_in_use(void) {
#ifdef __SANITIZE_ADDRESS__
    return 0;
#else
    (void)dlerror(); /* frees its last message */
    return live;
#endif
}

/* ---- Stories ------------------------------------------------------------------------------- */

enum { ISOLATED_SHARE = 7 }; /* One job in so many runs in a worker too. */

static StressJob **jobs;

/* What a story has made so far. */
typedef struct Props {
    const OpdockPluginDef *def; /* if not NULL, it is registered in place of the job's file */
    bool is_isolated;
    OpdockHost *host;
    OpdockPlugin *plugin;
    OpdockBinding *binding;
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    bool has_inputs;
    uint64_t digest;
} Props;

/* With no pool, each block is an allocation. */
static OpdockStatus load(const StressJob *job, Props *props) {
    const OpdockHostOptions options = {.struct_size = sizeof options, .pool_bytes = -1};
    const OpdockLoadOptions how = {.struct_size = sizeof how,
                                   .flags = props->is_isolated ? OPDOCK_LOAD_ISOLATED : 0};
    OPDOCK_TRY(props->host ? OPDOCK_OK : opdock_host_create(&options, &props->host, &error));
    OPDOCK_TRY(opdock_host_set_threads(props->host, 3, &error));
    return props->plugin ? OPDOCK_OK
           : props->def
               ? opdock_plugin_register(props->host, props->def, NULL, NULL, &props->plugin, &error)
               : opdock_plugin_load_with(props->host, job->path, &how, &props->plugin, &error);
}

/* Goes on from where it last failed, with the handles that it then had. */
static OpdockStatus tell(const StressJob *job, Props *props) {
    OPDOCK_TRY(load(job, props));
    if (!props->binding) {
        OPDOCK_TRY(bind_job(job, props->plugin, &props->binding, &error));
    }
    if (!props->has_inputs) {
        release_all(props->inputs, job->num_inputs);
        OPDOCK_TRY(draw_inputs(job, props->host, props->inputs, &error));
        props->has_inputs = true;
    }
    return perform(job, props->host, props->binding, props->inputs, &props->digest, &error);
}

static void release_beyond(const Props *given, Props *props) {
    opdock_host_release(given->host ? NULL : props->host);
    opdock_plugin_release(given->plugin ? NULL : props->plugin);
    opdock_binding_release(props->binding);
    release_all(props->inputs, OPDOCK_MAX_ARGS);
}

typedef struct Tally {
    int64_t jobs, refused, survived;
} Tally;

static void expect(bool holds, const char *what, const StressJob *job, int64_t doomed) {
    if (!holds) {
        print_error("%s %s, when allocation %" PRId64 " fails: %s (%d, \"%s\")\n", job->name,
                    job->description, doomed, what, error.code, error.message);
        _fail(__FILE__, __LINE__);
    }
}

/* Fails `span` allocations from that one on. Returns whether the story got as far. */
static bool tell_with_failure(const StressJob *job, const Props *given, int64_t doomed,
                              int64_t span, Tally *tally) {
    const int64_t before = blocks_in_use();
    Props props = *given;
    first_doomed = allocations + doomed;
    last_doomed = first_doomed + span - 1;
    const OpdockStatus status = tell(job, &props);
    const bool has_failed = allocations > first_doomed;
    first_doomed = last_doomed = -1;
    if (status != OPDOCK_OK) {
        expect(has_failed && status == OPDOCK_NO_MEMORY && error.code == status &&
                   strstr(error.message, "memory"),
               "the error is another", job, doomed);
        expect(tell(job, &props) == OPDOCK_OK, "a second try fails too", job, doomed);
    }
    expect(props.digest == job->digest, "the results differ", job, doomed);
    release_beyond(given, &props);
    /* A worker's record keeps what has ended until a later call. */
    expect(blocks_in_use() == before || (given->is_isolated && given->plugin), "memory is lost",
           job, doomed);
    tally->refused += status != OPDOCK_OK;
    tally->survived += status == OPDOCK_OK && has_failed;
    return has_failed;
}

/* Each allocation before the limit fails once alone, and once with all that follow it. */
static void fail_each_allocation(const StressJob *job, const Props *given, int64_t limit,
                                 Tally *tally) {
    Props props = *given;
    OK(tell(job, &props)); /* starts the threads, and whatever the C library keeps for good */
    release_beyond(given, &props);
    for (int64_t doomed = 0; doomed < limit && tell_with_failure(job, given, doomed, 1, tally);
         doomed++) {
        (void)tell_with_failure(job, given, doomed, INT32_MAX, &(Tally){0});
    }
    tally->jobs++;
}

static void show(Tally tally) {
    print_message("%" PRId64 " calls: %" PRId64 " allocations fail with an error, and %" PRId64
                  " are done without\n",
                  tally.jobs, tally.refused, tally.survived);
    assert_true(tally.refused > 10 * tally.jobs);
}

static const OpdockPluginDef *descriptor_in(void *library) {
    const char *refusal = NULL;
    const OpdockPluginEntry entry = (OpdockPluginEntry)dlsym(library, "opdock_plugin");
    return entry(OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, &refusal);
}

/* Counts the allocations that create the host and open the file. Those of registering follow. */
static int64_t count_until_registering(const StressJob *job) {
    Props loaded = {0};
    const int64_t start = allocations;
    OK(load(job, &loaded));
    const int64_t of_all = allocations - start;
    void *library = dlopen(job->path, RTLD_NOW);
    const Props given = {.def = descriptor_in(library), .host = loaded.host};
    Props registered = given;
    const int64_t middle = allocations;
    OK(load(job, &registered));
    const int64_t of_registering = allocations - middle;
    release_beyond(&given, &registered);
    assert_int_equal(dlclose(library), 0);
    release_beyond(&(Props){0}, &loaded);
    return of_all - of_registering;
}

/* Opening a file is slow, so this stops a little way into registering, where the next test goes on.
 * NVIDIA's runtime crashes if malloc() fails in its initialiser, so a build that links it into the
 * plugins has them open beforehand. */
static void while_a_file_is_opened(void **state) {
    Tally tally = {0};
    for (StressJob **job = jobs; *job; job++) {
        if ((*job)->is_first) {
            void *held = LINKS_CUDART ? dlopen((*job)->path, RTLD_NOW) : NULL;
            fail_each_allocation(*job, &(Props){0}, count_until_registering(*job) + 8, &tally);
            assert_true(!held || dlclose(held) == 0);
        }
    }
    show(tally);
}

static void from_creating_the_host_on(void **state) {
    Tally tally = {0};
    for (StressJob **job = jobs; *job; job++) {
        if ((*job)->is_first) {
            void *library = dlopen((*job)->path, RTLD_NOW);
            fail_each_allocation(*job, &(Props){.def = descriptor_in(library)}, INT64_MAX, &tally);
            assert_int_equal(dlclose(library), 0);
        }
    }
    show(tally);
}

static void from_binding_on_for_every_kernel(void **state) {
    Tally tally = {0};
    Props given = {0};
    for (StressJob **job = jobs; *job; job++) {
        if ((*job)->is_first) {
            opdock_plugin_release(given.plugin);
            given.plugin = NULL;
            OK(load(*job, &given));
        }
        fail_each_allocation(*job, &given, INT64_MAX, &tally);
    }
    release_beyond(&(Props){0}, &given);
    show(tally);
}

/* ---- Isolation ----------------------------------------------------------------------------- */

static const StressJob *first_job_of(const char *name) {
    StressJob **job = jobs;
    while (*job && strcmp((*job)->name, name) != 0) {
        job++;
    }
    return *job;
}

/* Each turn starts a worker, so one small plugin stands for all. */
static void while_a_worker_starts(void **state) {
    Tally tally = {0};
    const StressJob *job = first_job_of("transpose_csr");
    const int descriptors = count_descriptors();
    assert_non_null(job);
    fail_each_allocation(job, &(Props){.is_isolated = true}, INT64_MAX, &tally);
    assert_int_equal(count_descriptors(), descriptors);
    show(tally);
}

static void *do_nothing(void *unused) {
    return NULL;
}

/* The C library keeps a block with each stack that it caches. Once it has enough of those, the
 * thread that tidies idle workers does not look like a leak. */
static void fill_cache_of_stacks(void) {
    pthread_t threads[8];
    for (int i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, do_nothing, NULL), 0);
    }
    for (int i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
}

/* Only the host's allocations fail. The tests above sweep the kernels that a worker runs. */
static void on_the_way_to_a_worker_and_back(void **state) {
    Tally tally = {0};
    const int descriptors = count_descriptors();
    fill_cache_of_stacks();
    for (StressJob **job = jobs; *job;) {
        const int64_t before = blocks_in_use();
        const StressJob *first = *job;
        Props given = {.is_isolated = true};
        OK(load(first, &given));
        for (; *job && (*job)->path == first->path; job++) {
            if ((job - jobs) % ISOLATED_SHARE == 0 || *job == first) {
                fail_each_allocation(*job, &given, INT64_MAX, &tally);
            }
        }
        release_beyond(&(Props){0}, &given);
        expect(blocks_in_use() == before, "memory is lost", first, -1);
    }
    assert_int_equal(count_descriptors(), descriptors);
    show(tally);
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(while_a_file_is_opened),
        cmocka_unit_test(from_creating_the_host_on),
        cmocka_unit_test(from_binding_on_for_every_kernel),
        cmocka_unit_test(while_a_worker_starts),
        cmocka_unit_test(on_the_way_to_a_worker_and_back),
    };
    jobs = plan_jobs(count, words);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free_jobs(jobs);
    return failures;
}
