/* What Linux says of control groups: /proc/self/cgroup, /proc/self/mountinfo, and the text of every
 * other file, with a bar between them. A tilde stands for a newline. */
#include <stdio.h>

#include "instance/quota.h"
#include "target.h"

enum { GROUPS, MOUNTS, NUMBERS, PARTS, CPUS = 64 };

static char *parts[PARTS];

FILE *__wrap_fopen64(const char *path, const char *mode);
FILE *__real_fopen64(const char *path, const char *mode);

/* Meson builds with large files, which gives fopen() this name. Between inputs it is the real one.
 */
FILE *__wrap_fopen64(const char *path, const char *mode) {
    char *text = parts[strcmp(path, "/proc/self/cgroup") == 0      ? GROUPS
                       : strcmp(path, "/proc/self/mountinfo") == 0 ? MOUNTS
                                                                   : NUMBERS];
    return !parts[GROUPS] ? __real_fopen64(path, mode)
           : text         ? fmemopen(text, strlen(text), "r")
                          : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    for (char *tilde = text; (tilde = strchr(tilde, '~'));) {
        *tilde = '\n';
    }
    char *rest = text;
    for (int i = 0; i < PARTS; i++) {
        parts[i] = strsep(&rest, "|");
    }
    const int32_t cpus = quota_limit(CPUS);
    EXPECT(cpus >= 1 && cpus <= CPUS);
    EXPECT(cpus == CPUS || strpbrk(parts[NUMBERS], "123456789"));
    parts[GROUPS] = NULL;
    free(text);
    return 0;
}
