#include "instance.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/compat.h"
#include "device/capture.h"
#include "quota.h"

static OpdockIsa machine_isa(void) {
#ifdef __x86_64__
    unsigned features[4] = {0}; /* Not every compiler's __builtin_cpu_supports() knows F16C. */
    __cpuid(1, features[0], features[1], features[2], features[3]);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !(features[2] & bit_F16C)) {
        return OPDOCK_ISA_BASELINE;
    }
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
               ? OPDOCK_ISA_AVX512
               : OPDOCK_ISA_AVX2;
#else
    return OPDOCK_ISA_BASELINE;
#endif
}

static OpdockStatus choose_isa(OpdockHost *host, const char *option, OpdockError *error) {
    const char *cap = option ?: getenv("OPDOCK_ISA");
    host->isa = machine_isa();
    if (!cap || !*cap) {
        return OPDOCK_OK;
    }
    for (OpdockIsa isa = 0; opdock_isa_name(isa); isa++) {
        if (strcasecmp(cap, opdock_isa_name(isa)) == 0) {
            host->isa = isa < host->isa ? isa : host->isa;
            return OPDOCK_OK;
        }
    }
    return FAIL(error, OPDOCK_INVALID, "%s is '%s'; it must be baseline, avx2 or avx512",
                option ? "the instruction set" : "OPDOCK_ISA", cap);
}

static OpdockStatus choose_threads(OpdockHost *host, OpdockError *error) {
    const char *text = getenv("OPDOCK_NUM_THREADS");
    if (!text || !*text) {
        cpu_set_t cpus; /* asking fails on a machine with more CPUs than this holds */
        host->num_threads = quota_limit(
            sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : MAX_THREADS);
        return OPDOCK_OK;
    }
    char *end = NULL;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MAX_THREADS) {
        return FAIL(error, OPDOCK_INVALID,
                    "OPDOCK_NUM_THREADS is '%s'; it must be a number from 1 to %d", text,
                    MAX_THREADS);
    }
    host->num_threads = (int32_t)count;
    return OPDOCK_OK;
}

static OpdockStatus choose_isolation(OpdockHost *host, OpdockError *error) {
    const char *text = getenv("OPDOCK_ISOLATED") ?: "";
    host->isolates = strcmp(text, "1") == 0;
    return host->isolates || !*text || strcmp(text, "0") == 0
               ? OPDOCK_OK
               : FAIL(error, OPDOCK_INVALID, "OPDOCK_ISOLATED is '%s'; it must be 0 or 1", text);
}

/* This is set once, as the library loads. It is empty if the path is not known. */
static char own_path[PATH_MAX];

/* The loader may know the file by a relative path, which holds only until the first chdir(). */
__attribute__((constructor(101))) static void find_own_path(void) {
    Dl_info library;
    if (!dladdr(own_path, &library) || !realpath(library.dli_fname, own_path)) {
        own_path[0] = '\0';
    }
}

/* Returns the folder `name` beside this library's file, so that an installed tree can move. */
static const char *install_folder(OpdockHost *host, const char *name) {
    const char *slash = strrchr(own_path, '/');
    if (!slash) {
        return "";
    }
    char path[PATH_MAX + NAME_MAX];
    const char *end = stpcpy(mempcpy(path, own_path, slash + 1 - own_path), name);
    return arena_text(&host->arena, path, end - path);
}

static OpdockStatus list_plugin_folders(OpdockHost *host, OpdockError *error) {
    const char *variable = secure_getenv("OPDOCK_PLUGIN_PATH") ?: "";
    const size_t length = strlen(variable);
    char *rest = TRY_MEMORY(arena_text(&host->arena, variable, length), error);
    const char **next =
        TRY_MEMORY(arena_zeros(&host->arena, (length / 2 + 3) * sizeof *next), error);
    const char *installed = TRY_MEMORY(install_folder(host, "opdock/plugins"), error);
    host->adapter_folder = TRY_MEMORY(install_folder(host, "opdock/adapters"), error);
    host->worker_program = TRY_MEMORY(install_folder(host, "opdock/opdock-worker"), error);
    host->plugin_folders = next;
    while (rest) {
        const char *folder = strsep(&rest, ":");
        if (*folder) { /* unlike in PATH, an empty entry is not the current folder */
            *next++ = folder;
        }
    }
    *next = *installed ? installed : NULL;
    return OPDOCK_OK;
}

static OpdockStatus configure_host(OpdockHost *host, const OpdockHostOptions *options,
                                   OpdockError *error) {
    OPDOCK_TRY(check_known_flags("reserved", options->reserved, 0, error));
    if (!options->allocate != !options->deallocate) {
        return FAIL(error, OPDOCK_INVALID, "give both allocate and deallocate, or neither");
    }
    if (!options->allocate_gpu != !options->deallocate_gpu) {
        return FAIL(error, OPDOCK_INVALID, "give both allocate_gpu and deallocate_gpu, or neither");
    }
    host->log = options->log;
    host->interrupted = options->interrupted;
    host->context = options->context;
    host->caches = read_cache_sizes();
    OPDOCK_TRY(choose_isa(host, options->isa, error));
    OPDOCK_TRY(choose_threads(host, error));
    OPDOCK_TRY(choose_isolation(host, error));
    OPDOCK_TRY(list_plugin_folders(host, error));
    host->memory = TRY_MEMORY(memory_create(options), error);
    memory_note_threads(host->memory, host->num_threads);
    return OPDOCK_OK;
}

OpdockStatus opdock_host_create(const OpdockHostOptions *options, OpdockHost **host,
                                OpdockError *error) {
    OpdockHostOptions known = {0};
    if (options) {
        OPDOCK_TRY(READ_STRUCT(&known, options, deallocate_gpu, error));
    }
    OpdockHost *made = TRY_MEMORY(calloc(1, sizeof *made), error);
    made->references = 1;
    const OpdockStatus status = configure_host(made, &known, error);
    if (status != OPDOCK_OK) {
        opdock_host_release(made);
        return status;
    }
    *host = made;
    return OPDOCK_OK;
}

void opdock_host_release(OpdockHost *host) {
    if (host &&
        host->memory) { /* A graph that has ended may still hold a plugin, and so the host. */
        gpus_release_holds(memory_gpus(host->memory));
    }
    if (host && references_drop(&host->references)) {
        thread_pool_stop(&host->pool);
        memory_close(host->memory);
        activities_free(&host->activities);
        arena_free(host->arena);
        free(host);
    }
}

int32_t opdock_host_threads(const OpdockHost *host) {
    return host->num_threads;
}

OpdockStatus opdock_host_set_threads(OpdockHost *host, int32_t count, OpdockError *error) {
    if (count < 1 || count > MAX_THREADS) {
        return FAIL(error, OPDOCK_INVALID, "the number of threads must be from 1 to %d, not %d",
                    MAX_THREADS, count);
    }
    host->num_threads = count;
    memory_note_threads(host->memory, count);
    return OPDOCK_OK;
}

void opdock_host_empty_cache(OpdockHost *host) {
    hoards_empty(&host->hoards);
    memory_empty_cache(host->memory);
}

int32_t opdock_host_running(OpdockHost *host, OpdockRunning *running) {
    return running->struct_size >= SIZE_THROUGH(OpdockRunning, plugin) &&
           activities_search(&host->activities, running);
}

void opdock_host_set_seed(OpdockHost *host, uint64_t seed) {
    host->random_state = seed;
}

/* This is SplitMix64 (Steele, Lea and Flood, 2014), which advances by one atomic addition. */
uint64_t host_draw_key(OpdockHost *host) {
    const uint64_t step = 0x9E3779B97F4A7C15U;
    uint64_t key = atomic_fetch_add(&host->random_state, step) + step;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9U;
    key = (key ^ key >> 27) * 0x94D049BB133111EBU;
    return key ^ key >> 31;
}

const char *const *opdock_host_plugin_folders(const OpdockHost *host) {
    return host->plugin_folders;
}
