/* Kills workers at random moments while eight threads call them, and checks each result.
 *
 *   test_kills FRAGILE_PLUGIN KILLS */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

enum { THREADS = 8, LARGE = 40000, MOST_CHILDREN = 64 };

static const char *plugin_path;
static long kills;
static OpdockPlugin *plugin;
static OpdockBinding *echo, *twice, *nonzero, *census;
static OpdockTensor *prepared;
static atomic_bool stopping;
static _Atomic long successes, failures;

/* cmocka's assertions are for the main thread. */
#define EXPECT(condition)                                                                          \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : ((void)fprintf(stderr, "line %d: expected %s\n", __LINE__, #condition), abort()))

/* ---- Callers ------------------------------------------------------------------------------- */

static bool succeeded(OpdockStatus status, const OpdockError *failure) {
    OpdockFacts facts = {.struct_size = sizeof facts};
    const OpdockCause cause = status ? opdock_error_cause(failure, &facts) : OPDOCK_CAUSE_NONE;
    if (status && cause != OPDOCK_CAUSE_STATE_LOST &&
        !(cause == OPDOCK_CAUSE_WORKER_ENDED && facts.value == SIGKILL)) {
        (void)fprintf(stderr, "%s\n", failure->message);
        abort();
    }
    ++*(status ? &failures : &successes);
    return !status;
}

static double *values_of(const OpdockTensor *tensor) {
    return VIEW(tensor)->data;
}

static OpdockTensor *ramp(int64_t length, double start) {
    OpdockTensor *tensor = NULL;
    EXPECT(!opdock_tensor_zeros(host, OPDOCK_FLOAT64, 2, (int64_t[]){1, length}, &tensor, NULL));
    for (int64_t i = 0; i < length; i++) {
        values_of(tensor)[i] = start + (double)i;
    }
    return tensor;
}

static void expect_ramp(const OpdockTensor *tensor, int64_t length, double start, double step) {
    EXPECT(VIEW(tensor)->count == length);
    for (int64_t i = 0; i < length; i++) {
        EXPECT(values_of(tensor)[i] == start + step * (double)i);
    }
}

/* Returns whether it succeeded. `y` is NULL for an operator with no output. */
static bool call(OpdockBinding *binding, OpdockTensor *x, OpdockTensor **y) {
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .inputs = &x,
                                   .outputs = y,
                                   .num_inputs = 1,
                                   .num_outputs = y != NULL};
    OpdockError failure;
    return succeeded(opdock_forward(binding, &invocation, &failure), &failure);
}

static void check_gradient(OpdockTensor *x, OpdockTensor *y, double start) {
    const OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                         .inputs = &x,
                                         .outputs = &y,
                                         .num_inputs = 1,
                                         .num_outputs = 1};
    OpdockTensor *dx = NULL;
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = &x,
                                       .wanted = (uint8_t[]){OPDOCK_GRAD_LIKE_INPUT},
                                       .input_grads = &dx};
    OpdockError failure;
    if (succeeded(opdock_backward(echo, &invocation, &gradients, &failure), &failure)) {
        expect_ramp(dx, VIEW(x)->count, 2 * start, 2);
    }
    opdock_tensor_release(dx);
}

typedef struct Caller {
    unsigned seed;
    OpdockBinding *counter;
    double count;
    OpdockTensor *held; /* an earlier result, which must outlive its worker */
    double held_start;
} Caller;

static void call_echo(Caller *caller, OpdockTensor *x, double start) {
    OpdockTensor *y = NULL;
    if (call(echo, x, &y)) {
        expect_ramp(y, VIEW(x)->count, 2 * start + 1, 2);
        check_gradient(x, y, start);
        if (caller->held) {
            expect_ramp(caller->held, VIEW(caller->held)->count, 2 * caller->held_start + 1, 2);
        }
        opdock_tensor_release(caller->held);
        caller->held = y;
        caller->held_start = start;
    }
}

/* A state either counts on, or fails. One that has never counted may still be created. */
static void call_counter(Caller *caller, OpdockTensor *x, OpdockTensor **y) {
    EXPECT(caller->counter || !opdock_bind(plugin, "count", NULL, 0, &caller->counter, NULL));
    if (call(caller->counter, x, y)) {
        expect_ramp(*y, VIEW(x)->count, ++caller->count, 0);
    } else {
        EXPECT(!caller->count || !call(caller->counter, x, y));
        opdock_binding_release(caller->counter);
        caller->counter = NULL;
        caller->count = 0;
    }
}

static void *keep_calling(void *arg) {
    Caller *caller = arg;
    while (!stopping) {
        const int kind = rand_r(&caller->seed) % 5;
        const int64_t length = kind < 3 && rand_r(&caller->seed) % 4 == 0 ? LARGE : 9;
        const double start = 1 + rand_r(&caller->seed) % 1000;
        OpdockTensor *x = ramp(length, start);
        OpdockTensor *y = NULL;
        if (kind == 0) {
            call_echo(caller, x, start);
        } else if (kind == 1) {
            const double factor = call(twice, x, NULL) ? 2 : 1;
            expect_ramp(x, length, factor * start, factor);
        } else if (kind == 2) {
            call_counter(caller, x, &y);
        } else if (kind == 3 && call(nonzero, x, &y)) {
            expect_ramp(y, length, start, 1);
        } else if (kind == 4 && call(census, prepared, &y)) {
            EXPECT(((int64_t *)VIEW(y)->data)[2] == 1); /* each worker fills its cache once */
        }
        opdock_tensor_release(x);
        opdock_tensor_release(y);
    }
    opdock_tensor_release(caller->held);
    opdock_binding_release(caller->counter);
    return NULL;
}

/* ---- The killer ---------------------------------------------------------------------------- */

static int list_children(pid_t parent, pid_t *children) {
    char pattern[64];
    (void)snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", parent);
    glob_t paths = {0};
    int count = 0;
    (void)glob(pattern, 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char line[1024] = "";
        FILE *file = fopen(paths.gl_pathv[i], "re");
        char *next = file && fgets(line, sizeof line, file) ? line : "";
        for (long pid = 0; count < MOST_CHILDREN && (pid = strtol(next, &next, 10));) {
            children[count++] = (pid_t)pid;
        }
        EXPECT(!file || fclose(file) == 0);
    }
    globfree(&paths);
    return count;
}

static bool is_child(pid_t parent, pid_t pid) {
    pid_t children[MOST_CHILDREN];
    int count = list_children(parent, children);
    while (count && children[count - 1] != pid) {
        count--;
    }
    return count;
}

/* One time in eight it is the keeper. The handle is taken before the process is checked to be ours,
 * so that no other can be hit. */
static bool kill_a_worker(void) {
    pid_t pids[MOST_CHILDREN];
    const int count = list_children(getpid(), pids);
    const pid_t keeper = count ? pids[random_below(count)] : 0;
    const pid_t victim = !keeper || !random_below(8)   ? keeper
                         : list_children(keeper, pids) ? *pids
                                                       : 0;
    const int handle = victim ? (int)syscall(SYS_pidfd_open, victim, 0) : -1;
    const bool killed = handle >= 0 && (victim == keeper || is_child(keeper, victim)) &&
                        is_child(getpid(), keeper) &&
                        syscall(SYS_pidfd_send_signal, handle, SIGKILL, NULL, 0) == 0;
    EXPECT(handle < 0 || close(handle) == 0);
    return killed;
}

/* Returns the number after `key` in the last line that has it, or with `counts` how many do. */
static long search_file(const char *path, const char *key, bool counts) {
    FILE *file = fopen(path, "re");
    long found = 0;
    for (char line[512]; fgets(line, sizeof line, file);) {
        const char *at = strstr(line, key);
        found = !at ? found : counts ? found + 1 : strtol(at + strlen(key), NULL, 10);
    }
    (void)fclose(file);
    return found;
}

static void load(void) {
    const OpdockLoadOptions options = {.struct_size = sizeof options,
                                       .flags = OPDOCK_LOAD_ISOLATED};
    OK(opdock_plugin_load_with(host, plugin_path, &options, &plugin, &error));
    OK(opdock_bind(plugin, "echo", NULL, 0, &echo, &error));
    OK(opdock_bind(plugin, "twice", NULL, 0, &twice, &error));
    OK(opdock_bind(plugin, "nonzero", NULL, 0, &nonzero, &error));
    OK(opdock_bind(plugin, "census", NULL, 0, &census, &error));
}

static void unload(void) {
    opdock_binding_release(echo);
    opdock_binding_release(twice);
    opdock_binding_release(nonzero);
    opdock_binding_release(census);
    opdock_plugin_release(plugin);
}

static void the_host_survives_and_leaks_nothing(void **state) {
    const int descriptors = count_descriptors();
    load();
    prepared = stored_as(OPDOCK_CSR, random_matrix(9, 9), 0);
    Caller callers[THREADS] = {0};
    pthread_t threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        callers[i].seed = i;
        assert_int_equal(pthread_create(&threads[i], NULL, keep_calling, &callers[i]), 0);
    }
    long resident[2] = {0}; /* the most in each half, in KiB */
    for (long done = 0; done < kills;) {
        (void)usleep((useconds_t)random_below(6000));
        const long now = search_file("/proc/self/status", "RssAnon:", false);
        long *most = &resident[done >= kills / 2];
        *most = now > *most ? now : *most;
        done += kill_a_worker();
        assert_in_range(count_descriptors(), descriptors, descriptors + 1 + 4 * THREADS);
    }
    stopping = true;
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    unload();
    print_message("%ld kills, %ld calls right, %ld failed; at most %ld KiB, and then %ld KiB\n",
                  kills, successes, failures, resident[0], resident[1]);
    assert_true(successes > 0 && failures > 0);
    assert_true(kills < 1000 ||
                resident[1] < resident[0] + 4096); /* a short run is still warming */
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(search_file("/proc/self/maps", "memfd:opdock", true), 0);
    assert_int_equal(list_children(getpid(), (pid_t[MOST_CHILDREN]){0}), 0);
}

/* ---- The proxy's descriptor ---------------------------------------------------------------- */

static OpdockHook wrapped;

static OpdockStatus fail_quietly(OpResource *res, OpdockStatus code, const char *message) {
    return code;
}

static OpdockStatus forward_with_other_services(const OpdockCall *call, OpResource *res) {
    OpResource own = *res;
    own.fail = fail_quietly;
    return wrapped(call, &own);
}

static void the_proxy_can_be_registered_again_but_not_wrapped(void **state) {
    load();
    OpdockOpDef op = *opdock_binding_op(echo);
    EQUAL(result(CALL(bind_op(&op, ""), MATRIX(1, 2, 1, 2))), MATRIX(1, 2, 3, 5));
    FAILS(forward(CALL(bind_op(&op, "how=abort"), MATRIX(1, 1, -1))), OPDOCK_BAD_PLUGIN, "SIGABRT");
    OpdockKernelDef kernel = *op.kernels;
    wrapped = kernel.forward;
    kernel.forward = forward_with_other_services;
    op.kernels = &kernel;
    op.kernels_count = 1;
    FAILS(forward(CALL(bind_op(&op, ""), MATRIX(1, 1, 1))), OPDOCK_UNSUPPORTED, "forward returned");
    unload();
}

int main(int count, char **words) {
    if (count != 3) {
        return 2;
    }
    plugin_path = words[1];
    kills = strtol(words[2], NULL, 10);
    const struct CMUnitTest tests[] = {
        TEST(the_host_survives_and_leaks_nothing),
        TEST(the_proxy_can_be_registered_again_but_not_wrapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
