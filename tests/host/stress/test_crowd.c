/* Eight threads at once on one host. Any build compares their results; `tools/dev tsan` also looks
 * for races. Threads other than the main one may not use cmocka, so they abort. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support.h"
#include "workload.h"

enum { THREADS = 8 };

#define MUST(function, ...)                                                                        \
    do {                                                                                           \
        OpdockError cause;                                                                         \
        if (function(__VA_ARGS__, &cause) != OPDOCK_OK) {                                          \
            (void)fprintf(stderr, "line %d: %s\n", __LINE__, cause.message);                       \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#ifdef __SANITIZE_THREAD__
/* The loader holds a lock, which orders a plugin's constructors before its use on other threads.
 * The sanitizer cannot see that one, so here is its like. */
static pthread_mutex_t loader = PTHREAD_MUTEX_INITIALIZER;

void *__interceptor_dlopen(const char *file, int mode);
int __interceptor_dlclose(void *handle);

OPDOCK_EXPORT void *dlopen(const char *file, int mode) {
    (void)pthread_mutex_lock(&loader);
    void *handle = __interceptor_dlopen(file, mode);
    (void)pthread_mutex_unlock(&loader);
    return handle;
}

OPDOCK_EXPORT int dlclose(void *handle) {
    (void)pthread_mutex_lock(&loader);
    const int result = __interceptor_dlclose(handle);
    (void)pthread_mutex_unlock(&loader);
    return result;
}
#endif

static StressJob **jobs;
static pthread_t crowd[THREADS];
static pthread_barrier_t barrier;

static void start_crowd(void *(*work)(void *number)) {
    assert_int_equal(pthread_barrier_init(&barrier, NULL, THREADS), 0);
    for (intptr_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&crowd[i], NULL, work, (void *)i), 0);
    }
}

static void join_crowd(void) {
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(crowd[i], NULL), 0);
    }
    assert_int_equal(pthread_barrier_destroy(&barrier), 0);
}

/* A thread's call is interrupted when this has counted down to 0. */
static _Thread_local int64_t patience = -1;
static atomic_long interruptions;

static int32_t is_impatient(void *context) {
    return patience-- == 0;
}

/* A large block in the pool starts the thread that frees idle memory, here after a short while. */
static int set_up_restless_host(void **state) {
    const OpdockHostOptions options = {
        .struct_size = sizeof options, .pool_idle_ms = 10, .interrupted = is_impatient};
    const OpdockArray large = {.struct_size = sizeof large,
                               .ndim = 1,
                               .shape = (int64_t[]){32 << 20},
                               .dtype = OPDOCK_INT8};
    OpdockTensor *tensor = NULL;
    MUST(opdock_host_create, &options, &host);
    MUST(opdock_tensor_empty, host, &large, &tensor);
    opdock_tensor_release(tensor);
    return 0;
}

#define RESTLESS_TEST(function)                                                                    \
    cmocka_unit_test_setup_teardown(function, set_up_restless_host, tear_down_host)

/* A call that is interrupted is made again. */
static void compute(const StressJob *job, OpdockBinding *binding, OpdockTensor *const *inputs) {
    uint64_t digest = 0;
    OpdockError failure;
    while (perform(job, host, binding, inputs, &digest, &failure) != OPDOCK_OK) {
        if (failure.code != OPDOCK_INTERRUPTED) {
            (void)fprintf(stderr, "%s %s: %s\n", job->name, job->description, failure.message);
            abort();
        }
        interruptions++;
    }
    patience = -1;
    if (digest != job->digest) {
        (void)fprintf(stderr, "%s %s: the results differ\n", job->name, job->description);
        abort();
    }
}

/* The binding is all that keeps this load of the plugin. */
static OpdockBinding *load_and_bind(const StressJob *job) {
    OpdockPlugin *plugin = NULL;
    OpdockBinding *binding = NULL;
    MUST(opdock_plugin_load, host, job->path, &plugin);
    MUST(bind_job, job, plugin, &binding);
    opdock_plugin_release(plugin);
    return binding;
}

/* ---- Every operator ------------------------------------------------------------------------ */

/* New for each job, so that the threads race to make its state and fill its patterns' caches. */
static struct {
    bool is_isolated;
    OpdockPlugin *file; /* the load that serves all the jobs of its plugin */
    OpdockPlugin *plugin;
    const OpdockKernelDef *kernel;
    OpdockBinding *binding;
    OpdockTensor *inputs[THREADS][OPDOCK_MAX_ARGS]; /* a reference for each thread */
} shared;

/* On few cores, short calls would run one after another, and the host's atomics would order their
 * kernels for the sanitizer. A thread that lingers on both sides of a kernel lets the others in. */
static OpdockStatus linger(OpdockHook hook, const OpdockCall *call, OpResource *res) {
    (void)usleep(300);
    const OpdockStatus status = hook(call, res);
    (void)usleep(300);
    return status;
}

static OpdockStatus linger_forward(const OpdockCall *call, OpResource *res) {
    return linger(shared.kernel->forward, call, res);
}

static OpdockStatus linger_backward(const OpdockCall *call, OpResource *res) {
    return linger(shared.kernel->backward, call, res);
}

static OpdockStatus linger_tangent(const OpdockCall *call, OpResource *res) {
    return linger(shared.kernel->tangent, call, res);
}

static OpdockStatus linger_curvature(const OpdockCall *call, OpResource *res) {
    return linger(shared.kernel->curvature, call, res);
}

/* The shared plugin has just the job's operator and kernel. */
static void register_lingering(const StressJob *job) {
    const OpdockOpDef *found = NULL;
    MUST(opdock_plugin_op, shared.file, job->name, &found);
    shared.kernel = OPDOCK_AT(found, kernels, job->kernel);
    OpdockKernelDef kernel = *shared.kernel;
    kernel.forward = linger_forward;
    kernel.backward = kernel.backward ? linger_backward : NULL;
    kernel.tangent = kernel.tangent ? linger_tangent : NULL;
    kernel.curvature = kernel.curvature ? linger_curvature : NULL;
    OpdockOpDef op = *found;
    op.kernels = &kernel;
    op.kernels_count = 1;
    OpdockPluginDef def = *opdock_plugin_def(shared.file);
    def.ops = &op;
    def.ops_count = 1;
    MUST(opdock_plugin_register, host, &def, NULL, NULL, &shared.plugin);
}

static void clear_stage(void) {
    opdock_binding_release(shared.binding);
    opdock_plugin_release(shared.is_isolated ? NULL : shared.plugin);
    opdock_plugin_release(shared.file);
    memset(&shared, 0, sizeof shared);
}

static void set_stage(const StressJob *job) {
    opdock_binding_release(shared.binding);
    opdock_plugin_release(shared.is_isolated ? NULL : shared.plugin);
    if (job->is_first || !shared.file) {
        const OpdockLoadOptions options = {.struct_size = sizeof options,
                                           .flags = shared.is_isolated ? OPDOCK_LOAD_ISOLATED : 0};
        opdock_plugin_release(shared.file);
        MUST(opdock_plugin_load_with, host, job->path, &options, &shared.file);
    }
    if (shared.is_isolated) {
        shared.plugin = shared.file; /* Its callers linger anyway, for their workers. */
    } else {
        register_lingering(job);
    }
    MUST(bind_job, job, shared.plugin, &shared.binding);
    MUST(draw_inputs, job, host, shared.inputs[0]);
    for (int thread = 1; thread < THREADS; thread++) {
        for (uint32_t i = 0; i < job->num_inputs; i++) {
            OpdockTensor *input = shared.inputs[0][i];
            shared.inputs[thread][i] = input ? opdock_tensor_retain(input) : NULL;
        }
    }
}

/* Loading a file takes longer than most jobs, and so does a call of a worker. */
static bool is_chosen(StressJob *const *job) {
    return (*job)->is_first || (job - jobs) % 7 == 0;
}

/* Four threads share a binding, and one of them is interrupted. Two bind the shared plugin. The
 * last two load it for themselves at times, the first of them twice, so that entries in the caches
 * lose their owner while others are read. */
static void play(const StressJob *job, intptr_t role, bool loads, OpdockTensor *const *inputs) {
    if (job->is_large && role != 4 && role != 5 && role != 7 && !(role == 0 && loads)) {
        return; /* More threads would only repeat the same races, slowly. */
    }
    for (int turn = 0; turn < (role == 0 && loads ? 2 : 1); turn++) {
        OpdockBinding *own = role < 2 && loads ? load_and_bind(job) : NULL;
        if (role == 2 || role == 3) {
            MUST(bind_job, job, shared.plugin, &own);
        }
        /* An isolated state would end with its interrupted worker. */
        if (role == 4 && !opdock_binding_op(shared.binding)->createOpState) {
            patience = job->number % 3;
        }
        compute(job, own ?: shared.binding, inputs);
        opdock_binding_release(own);
    }
    if (role % 4 == 3) {
        MUST(opdock_host_set_threads, host, 1 + (int32_t)(role + job->number) % 4);
        opdock_host_set_seed(host, role);
    }
    if (role == 5) {
        opdock_host_empty_cache(host);
    }
}

static void *share_each_job(void *number) {
    const intptr_t thread = (intptr_t)number;
    intptr_t role = thread;
    for (StressJob **job = jobs; *job; job++) {
        if (shared.is_isolated && !is_chosen(job)) {
            continue;
        }
        role = (role + 1) % THREADS;
        (void)pthread_barrier_wait(&barrier);
        if (role == 0) {
            set_stage(*job);
        }
        (void)pthread_barrier_wait(&barrier);
        play(*job, role, !shared.is_isolated && is_chosen(job), shared.inputs[thread]);
        release_all(shared.inputs[thread], (*job)->num_inputs);
    }
    return NULL;
}

static void threads_share_every_operator_and_its_inputs(void **state) {
    start_crowd(share_each_job);
    join_crowd();
    clear_stage();
    print_message("%ld interruptions\n", interruptions);
}

static void threads_share_an_isolated_plugin(void **state) {
    shared.is_isolated = true;
    start_crowd(share_each_job);
    join_crowd();
    clear_stage();
}

/* ---- Loading ------------------------------------------------------------------------------- */

/* Nothing else keeps a plugin loaded, so one thread unloads it while another loads it. */
static void *load_call_and_unload(void *number) {
    for (int round = 0; round < 4; round++) {
        for (StressJob **job = jobs; *job; job++) {
            if ((*job)->is_first) {
                OpdockTensor *inputs[OPDOCK_MAX_ARGS] = {0};
                OpdockBinding *binding = load_and_bind(*job);
                MUST(draw_inputs, *job, host, inputs);
                compute(*job, binding, inputs);
                opdock_binding_release(binding);
                release_all(inputs, OPDOCK_MAX_ARGS);
            }
        }
    }
    return NULL;
}

static void threads_load_and_unload_the_same_plugins(void **state) {
    start_crowd(load_call_and_unload);
    join_crowd();
}

#define REBUILT BUILD_FOLDER "/tests/host/stress/rebuilt.so"

/* Odd while the file is being replaced. Its version is then 1, 2, 1, 2 at 2, 4, 6, 8. */
static atomic_int edition;
static atomic_bool is_over;

static int version_at(int even_edition) {
    return 2 - even_edition / 2 % 2;
}

/* As a build tool does: a new file, which may get the inode of one that is gone. */
static void rebuild(void) {
    static char bytes[1 << 20];
    FILE *from = fopen(version_at(edition + 2) == 1 ? BUILD_FOLDER "/tests/host/fixture_one.so"
                                                    : BUILD_FOLDER "/tests/host/fixture_two.so",
                       "rb");
    FILE *to = fopen(REBUILT ".new", "wb");
    assert_true(from && to && fwrite(bytes, fread(bytes, 1, sizeof bytes, from), 1, to));
    assert_true(fclose(from) == 0 && fclose(to) == 0);
    edition++;
    assert_int_equal(rename(REBUILT ".new", REBUILT), 0);
    edition++;
}

static int version_of(OpdockBinding *binding) {
    OpdockTensor *version = NULL;
    OpdockInvocation call = {.struct_size = sizeof call, .outputs = &version, .num_outputs = 1};
    MUST(opdock_forward, binding, &call);
    const double value = opdock_value(VIEW(version), 0);
    opdock_tensor_release(version);
    return (int)value;
}

/* Each thread keeps its last load until it has the next, as a program that reloads would. */
static void *reload(void *number) {
    OpdockBinding *kept = NULL;
    while (!is_over) {
        OpdockPlugin *plugin = NULL;
        const int before = edition;
        MUST(opdock_plugin_load, host, REBUILT, &plugin);
        const bool is_certain = before % 2 == 0 && edition == before;
        opdock_binding_release(kept);
        MUST(opdock_bind, plugin, "version", NULL, 0, &kept);
        opdock_plugin_release(plugin);
        if (version_of(kept) != version_at(before) && is_certain) {
            (void)fprintf(stderr, "edition %d of the file loaded as an older one\n", before / 2);
            abort();
        }
        (void)usleep(100 * (useconds_t)(intptr_t)number);
    }
    opdock_binding_release(kept);
    return NULL;
}

/* File times are no finer than this, and no build is so quick. */
static void await_clock_tick(void) {
    struct timespec tick;
    assert_int_equal(clock_getres(CLOCK_REALTIME_COARSE, &tick), 0);
    assert_int_equal(nanosleep(&tick, NULL), 0);
}

static void threads_reload_a_file_that_is_being_rebuilt(void **state) {
    rebuild();
    start_crowd(reload);
    while (edition < 2 * 100) {
        await_clock_tick();
        rebuild();
    }
    is_over = true;
    join_crowd();
}

/* ---- Forking ------------------------------------------------------------------------------- */

static const StressJob *forked_job;

/* The largest of the jobs of sparse.dot, which has work for several threads. */
static const StressJob *large_product(void) {
    const StressJob *largest = NULL;
    for (StressJob **job = jobs; *job; job++) {
        if (strcmp((*job)->name, "dot") == 0 && (!largest || (*job)->size > largest->size)) {
            largest = *job;
        }
    }
    return largest;
}

static void *keep_computing(void *number) {
    do {
        compute(forked_job, shared.binding, shared.inputs[(intptr_t)number]);
        (void)usleep(1);
    } while (!is_over);
    return NULL;
}

static void fork_and_compute(void) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        compute(forked_job, shared.binding, shared.inputs[0]);
        compute(forked_job, load_and_bind(forked_job), shared.inputs[0]);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
}

static void a_child_computes_whatever_its_parent_was_doing(void **state) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); /* a fork can leave a lock held in the sanitizer's allocator */
#endif
    skip_if_emulated();
    forked_job = large_product();
    is_over = false;
    set_stage(forked_job);
    OK(opdock_host_set_threads(host, 3, &error));
    start_crowd(keep_computing);
    for (int round = 0; round < 20; round++) {
        fork_and_compute();
    }
    is_over = true;
    join_crowd();
    for (int thread = 0; thread < THREADS; thread++) {
        release_all(shared.inputs[thread], forked_job->num_inputs);
    }
    clear_stage();
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        RESTLESS_TEST(threads_share_every_operator_and_its_inputs),
        RESTLESS_TEST(threads_share_an_isolated_plugin),
        TEST(threads_load_and_unload_the_same_plugins),
        TEST(threads_reload_a_file_that_is_being_rebuilt),
        TEST(a_child_computes_whatever_its_parent_was_doing),
    };
    jobs = plan_jobs(count, words);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free_jobs(jobs);
    return failures;
}
