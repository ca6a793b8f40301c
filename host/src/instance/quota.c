#include "quota.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

/* Linux has two kinds of hierarchy, and a machine may mount both. */
typedef struct Hierarchy {
    const char *file_system;
    const char *controller; /* as /proc lists it; version 2 lists none */
    const char *quota_file;
    const char *period_file; /* NULL if the period follows the quota */
} Hierarchy;

static const Hierarchy hierarchies[] = {
    {"cgroup", "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"},
    {"cgroup2", "", "cpu.max", NULL},
};

/* Skips the lines that do not fit, such as an overlay's mount of many layers. */
static bool read_line(FILE *file, char line[PATH_MAX]) {
    for (bool at_start = true; fgets(line, PATH_MAX, file);) {
        char *end = strchr(line, '\n');
        if (end && at_start) {
            *end = '\0';
            return true;
        }
        at_start = end != NULL;
    }
    return false;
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

/* Reads the first two numbers in a file, and stores 0 for each that it lacks. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char text[PATH_MAX];
    numbers[0] = numbers[1] = 0;
    FILE *file =
        snprintf(text, sizeof text, "%s/%s", folder, name) < PATH_MAX ? fopen(text, "re") : NULL;
    if (file && read_line(file, text)) {
        char *rest = NULL;
        numbers[0] = strtoll(text, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    if (file) {
        (void)fclose(file);
    }
}

/* A group without a quota has "max" in version 2, and -1 in version 1. */
static int32_t limit_by_group(const Hierarchy *hierarchy, const char *folder, int32_t cpus) {
    int64_t numbers[2];
    read_numbers(folder, hierarchy->quota_file, numbers);
    const int64_t quota = numbers[0];
    int64_t period = numbers[1];
    if (hierarchy->period_file) {
        read_numbers(folder, hierarchy->period_file, numbers);
        period = numbers[0];
    }
    const int64_t allowed = quota > 0 && period > 0 ? (quota - 1) / period + 1 : cpus;
    return allowed < cpus ? (int32_t)allowed : cpus;
}

/* `line` is ID PARENT DEVICE ROOT MOUNT_POINT ... - FILE_SYSTEM SOURCE OPTIONS, where ROOT is the
 * group that the mount point shows. In a container that is often the process's own. */
static int32_t limit_by_mount(const Hierarchy *hierarchy, char *line, const char *group,
                              int32_t cpus) {
    char *tail = strstr(line, " - ");
    if (!tail) {
        return cpus;
    }
    tail += strlen(" - ");
    const char *file_system = strsep(&tail, " ");
    (void)strsep(&tail, " ");
    if (strcmp(file_system, hierarchy->file_system) != 0 ||
        (*hierarchy->controller && !list_has(tail, hierarchy->controller))) {
        return cpus;
    }
    char *fields[5];
    for (int i = 0; i < COUNT_OF(fields); i++) {
        fields[i] = strsep(&line, " ");
        if (!fields[i]) {
            return cpus;
        }
    }
    const char *root = strcmp(fields[3], "/") == 0 ? "" : unescape(fields[3]);
    const char *mount_point = unescape(fields[4]);
    const size_t shown = strlen(root);
    char folder[PATH_MAX];
    if (strncmp(group, root, shown) != 0 || (group[shown] && group[shown] != '/') ||
        strncmp(group + shown, "/../", strlen("/../")) == 0 ||
        snprintf(folder, sizeof folder, "%s%s", mount_point, group + shown) >= PATH_MAX) {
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
