#include "quota.h"

#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

/* Linux has two kinds of hierarchy, and a machine may mount both. */
typedef struct Hierarchy {
    const char *file_system;
    const char *controller; /* as /proc lists it; version 2 lists none */
    const char *quota_file;
    const char *period_file;
    int period_place; /* among the numbers in that file */
} Hierarchy;

static const Hierarchy hierarchies[] = {
    {"cgroup", "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
    {"cgroup2", "", "cpu.max", "cpu.max", 1},
};

/* Cuts short a line that does not fit, such as an overlay's mount of many layers. */
static bool read_line(FILE *file, char line[PATH_MAX]) {
    return fscanf(file, " %4095[^\n]%*[^\n]", line) == 1;
}

static bool list_has(char *list, const char *name) {
    while (list) {
        if (strcmp(strsep(&list, ","), name) == 0) {
            return true;
        }
    }
    return false;
}

/* Returns the path of the process's group, or NULL. Each line is ID:CONTROLLERS:PATH. */
static const char *find_group(const Hierarchy *hierarchy, char line[PATH_MAX]) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) {
        return NULL;
    }
    const char *group = NULL;
    while (!group && read_line(file, line)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        group = list_has(strsep(&rest, ":"), hierarchy->controller) ? rest : NULL;
    }
    (void)fclose(file);
    return group;
}

/* mountinfo writes a space, a tab, a newline or a backslash as a backslash and 3 octal digits. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return path;
}

/* Returns number 0 or 1 of a file, or 0 if it has none. */
static int64_t read_number(const char *folder, const char *name, int place) {
    char path[PATH_MAX];
    int64_t numbers[2];
    FILE *file =
        snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file) {
        return 0;
    }
    const int count = fscanf(file, "%" SCNd64 "%" SCNd64, &numbers[0], &numbers[1]);
    (void)fclose(file);
    return count > place ? numbers[place] : 0;
}

/* A group without a quota has "max" in version 2, and -1 in version 1. */
static int32_t limit_by_group(const Hierarchy *hierarchy, const char *folder, int32_t cpus) {
    const int64_t quota = read_number(folder, hierarchy->quota_file, 0);
    const int64_t period = read_number(folder, hierarchy->period_file, hierarchy->period_place);
    const int64_t allowed = quota > 0 && period > 0 ? (quota - 1) / period + 1 : cpus;
    return allowed < cpus ? (int32_t)allowed : cpus;
}

/* `line` is ID PARENT DEVICE ROOT MOUNT_POINT ... - FILE_SYSTEM SOURCE OPTIONS, where ROOT is the
 * group that the mount point shows. In a container that is often the process's own. */
static int32_t limit_by_mount(const Hierarchy *hierarchy, char *line, const char *group,
                              int32_t cpus) {
    char root[PATH_MAX], mount_point[PATH_MAX], file_system[PATH_MAX];
    if (sscanf(line, "%*s %*s %*s %s %s", root, mount_point) != 2 ||
        sscanf(strstr(line, " - ") ?: "", " - %s", file_system) != 1 ||
        strcmp(file_system, hierarchy->file_system) != 0 ||
        (*hierarchy->controller && !list_has(strrchr(line, ' ') + 1, hierarchy->controller))) {
        return cpus;
    }
    const size_t shown = strcmp(root, "/") == 0 ? 0 : strlen(unescape(root));
    char folder[PATH_MAX];
    if (strncmp(group, root, shown) != 0 || (group[shown] && group[shown] != '/') ||
        strncmp(group + shown, "/../", strlen("/../")) == 0 ||
        snprintf(folder, sizeof folder, "%s%s", unescape(mount_point), group + shown) >= PATH_MAX) {
        return cpus;
    }
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + strlen(mount_point), '/')) {
        *end = '\0';
        cpus = limit_by_group(hierarchy, folder, cpus);
    }
    return cpus;
}

int32_t quota_limit(int32_t cpus) {
    for (int i = 0; i < COUNT_OF(hierarchies); i++) {
        char group_line[PATH_MAX];
        const char *group = find_group(&hierarchies[i], group_line);
        FILE *mounts = group ? fopen("/proc/self/mountinfo", "re") : NULL;
        if (mounts) {
            for (char line[PATH_MAX]; read_line(mounts, line);) {
                cpus = limit_by_mount(&hierarchies[i], line, group, cpus);
            }
            (void)fclose(mounts);
        }
    }
    return cpus;
}
