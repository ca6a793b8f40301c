/* The default number of threads in a container. This program replaces two functions of the C
 * library, so that the host sees 64 CPUs, and reads /proc/self from a folder that a test fills. */
#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

static char folder[] = "/tmp/opdock-quota-XXXXXX";

OPDOCK_EXPORT int sched_getaffinity(pid_t pid, size_t cpusetsize, cpu_set_t *cpuset) {
    memset(cpuset, 0, cpusetsize);
    memset(cpuset, 0xFF, 64 / CHAR_BIT);
    return 0;
}

OPDOCK_EXPORT FILE *fopen(const char *filename, const char *modes) {
    FILE *(*real)(const char *, const char *) = (__typeof__(real))dlsym(RTLD_NEXT, "fopen");
    return real(strncmp(filename, "/proc/self/", 11) == 0 ? filename + 11 : filename, modes);
}

static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(path, sizeof path, "%.*s", (int)(slash - name), name);
        (void)mkdir(path, 0777);
    }
    FILE *file = fopen(name, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0 && fclose(file) == 0);
}

static int32_t default_threads(void) {
    OpdockHost *made = NULL;
    OK(opdock_host_create(NULL, &made, &error));
    const int32_t count = opdock_host_threads(made);
    opdock_host_release(made);
    return count;
}

static void the_tightest_of_nested_groups_counts(void **state) {
    assert_int_equal(default_threads(), 64); /* with no /proc */
    put("cgroup", "0::/pod/job\n");
    put("mountinfo", "1 0 0:1 / / rw - ext4 /dev/a rw\n"
                     "2 1 0:2 / two\\040b rw shared:4 - cgroup2 cgroup2 rw\n");
    put("two b/pod/job/cpu.max", "max 100000\n");
    put("two b/other/cpu.max", "100000 100000\n");
    assert_int_equal(default_threads(), 64);
    put("two b/pod/job/cpu.max", "99900000 100000\n");
    assert_int_equal(default_threads(), 64);
    put("two b/pod/job/cpu.max", "800000 100000\n");
    assert_int_equal(default_threads(), 8);
    put("two b/pod/cpu.max", "125000 50000\n");
    assert_int_equal(default_threads(), 3);
    put("two b/cpu.max", "200000 100000\n");
    assert_int_equal(default_threads(), 2);
    put("cgroup", "0::/\n"); /* in a namespace of its own */
    assert_int_equal(default_threads(), 2);
    put("two b/cpu.max", "1000 100000\n");
    assert_int_equal(default_threads(), 1);

    assert_int_equal(setenv("OPDOCK_NUM_THREADS", "5", 1), 0);
    assert_int_equal(default_threads(), 5);
    assert_int_equal(unsetenv("OPDOCK_NUM_THREADS"), 0);
    put("cgroup", "0::/../elsewhere\n"); /* outside that namespace */
    assert_int_equal(default_threads(), 64);
}

static void version_one_counts_beside_version_two(void **state) {
    static char mounts[3 * PATH_MAX] = "1 0 0:1 / / rw - overlay overlay rw,lowerdir=";
    memset(strchr(mounts, '\0'), 'x', (size_t)2 * PATH_MAX);
    (void)stpcpy(strchr(mounts, '\0'), "\n2 1 0:2 /docker/a set rw - cgroup cgroup rw,cpuset\n"
                                       "3 1 0:3 /docker/a one rw - cgroup cgroup rw,cpuacct,cpu\n"
                                       "4 1 0:4 / unified rw - cgroup2 cgroup2 rw\n");
    put("mountinfo", mounts);
    put("cgroup", "4:cpuset:/docker/a/x\n3:cpuacct,cpu:/docker/a/job\n0::/\n");
    put("set/cpu.cfs_quota_us", "100000\n");
    put("set/cpu.cfs_period_us", "100000\n");
    put("one/job/cpu.cfs_quota_us", "-1\n");
    put("one/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(default_threads(), 64);
    put("one/cpu.cfs_quota_us", "300000\n");
    put("one/cpu.cfs_period_us", "50000\n");
    assert_int_equal(default_threads(), 6);
    put("one/job/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(default_threads(), 2);
    put("cgroup", "3:cpuacct,cpu:/docker/ab\n"); /* which that mount does not show */
    assert_int_equal(default_threads(), 64);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    return remove(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_of_nested_groups_counts),
        cmocka_unit_test(version_one_counts_beside_version_two),
    };
    if (!mkdtemp(folder) || chdir(folder) != 0 || unsetenv("OPDOCK_NUM_THREADS") != 0) {
        return 1;
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) ?: failures;
}
