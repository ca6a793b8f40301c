/* opdock_plugin_load() finds a file by name or path, opens it and registers its descriptor. */
#include "load.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "adapt.h"
#include "base/compat.h"
#include "isolate/isolate.h"
#include "library.h"
#include "loaded.h"
#include "plugin/plugin.h"

static bool is_path(const char *text) {
    const char *suffix = strrchr(text, '.');
    return strchr(text, '/') || (suffix && strcmp(suffix, ".so") == 0);
}

static OpdockStatus find_by_name(const OpdockHost *host, const char *name, char path[PATH_MAX],
                                 OpdockError *error) {
    for (const char **folder = host->plugin_folders; *folder; folder++) {
        if (snprintf(path, PATH_MAX, "%s/%s.so", *folder, name) < PATH_MAX &&
            access(path, F_OK) == 0) {
            return OPDOCK_OK;
        }
    }
    error_set(error, OPDOCK_NOT_FOUND, "there is no plugin '%s' in", name);
    for (const char **folder = host->plugin_folders; *folder; folder++) {
        error_append(error, "%s %s", folder == host->plugin_folders ? "" : " or", *folder);
    }
    error_append(error, "; add its folder to OPDOCK_PLUGIN_PATH, or load it by its path");
    return OPDOCK_NOT_FOUND;
}

OpdockStatus register_library(OpdockHost *host, void *library, OpdockPlugin **plugin,
                              OpdockError *error) {
    const OpdockPluginEntry entry = (OpdockPluginEntry)library_symbol(library, "opdock_plugin");
    const char *refusal = NULL;
    const OpdockPluginDef *def = entry ? entry(OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, &refusal) : NULL;
    if (!entry) {
        OPDOCK_TRY(adapt_library(host->adapter_folder, library, &def, error));
    } else if (!def) {
        return FAIL_BECAUSE(error, OPDOCK_UNSUPPORTED, CAUSE(OPDOCK_CAUSE_ABI_VERSION),
                            "it refused this host, which has ABI %d.%d: %s", OPDOCK_ABI_MAJOR,
                            OPDOCK_ABI_MINOR, refusal ?: "it gave no reason");
    }
    return opdock_plugin_register(host, def, loaded_close, library, plugin, error);
}

static OpdockStatus load_here(OpdockHost *host, const char *path, OpdockPlugin **plugin,
                              OpdockError *error) {
    Activity activity;
    activity_list(&activity, &host->activities, path, "");
    activity_begin(&activity, "loading");
    void *library = NULL;
    OpdockStatus status = loaded_open(path, &library, error);
    if (status == OPDOCK_OK) {
        status = register_library(host, library, plugin, error);
        if (status != OPDOCK_OK) {
            loaded_close(library);
        }
    }
    activity_unlist(&activity);
    return status;
}

static OpdockStatus load_isolated(OpdockHost *host, const char *path,
                                  const OpdockLoadOptions *options, OpdockPlugin **plugin,
                                  OpdockError *error) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return FAIL(error, OPDOCK_FAILED, "%m");
    }
    const OpdockStatus status =
        library_check_file(file, error) ?: isolate_plugin(host, path, file, options, plugin, error);
    (void)close(file);
    return status;
}

static OpdockStatus load_file(OpdockHost *host, const char *file, const OpdockLoadOptions *options,
                              OpdockPlugin **plugin, OpdockError *error) {
    char *path = realpath(file, NULL);
    if (!path) {
        const OpdockStatus code = errno == ENOMEM ? OPDOCK_NO_MEMORY : OPDOCK_NOT_FOUND;
        return FAIL(error, code, "%m");
    }
    const OpdockStatus status = options->flags & OPDOCK_LOAD_ISOLATED
                                    ? load_isolated(host, path, options, plugin, error)
                                    : load_here(host, path, plugin, error);
    if (status == OPDOCK_OK) {
        (*plugin)->path = path;
    } else {
        free(path);
    }
    return status;
}

/* Leaves exactly one of the two flags set. */
static OpdockStatus resolve_options(const OpdockHost *host, OpdockLoadOptions *options,
                                    OpdockError *error) {
    const uint32_t both = OPDOCK_LOAD_ISOLATED | OPDOCK_LOAD_IN_PROCESS;
    OPDOCK_TRY(check_known_flags("loading", options->flags, both, error));
    if (options->flags == both) {
        return FAIL(error, OPDOCK_INVALID, "a plugin cannot be both isolated and in this process");
    }
    options->flags = options->flags
                         ?: host->isolates ? OPDOCK_LOAD_ISOLATED
                                           : OPDOCK_LOAD_IN_PROCESS;
    if (!(options->timeout >= 0) || options->memory_limit < 0) {
        return FAIL(error, OPDOCK_INVALID,
                    "the timeout is %g and the memory limit %" PRId64 "; neither may be negative",
                    options->timeout, options->memory_limit);
    }
    return options->flags == OPDOCK_LOAD_ISOLATED ||
                   (options->timeout == 0 && !options->memory_limit)
               ? OPDOCK_OK
               : FAIL(error, OPDOCK_INVALID,
                      "only an isolated plugin can have a timeout or a memory limit");
}

OpdockStatus opdock_plugin_load_with(OpdockHost *host, const char *name_or_path,
                                     const OpdockLoadOptions *options, OpdockPlugin **plugin,
                                     OpdockError *error) {
    OpdockLoadOptions known = {0};
    if (options) {
        OPDOCK_TRY(READ_STRUCT(&known, options, memory_limit, error));
    }
    OPDOCK_TRY(resolve_options(host, &known, error));
    char found[PATH_MAX];
    const char *file = name_or_path;
    if (!is_path(name_or_path)) {
        OPDOCK_TRY(find_by_name(host, name_or_path, found, error));
        file = found;
    }
    return error_wrap(error, load_file(host, file, &known, plugin, error),
                      "cannot load %s: ", file);
}

OpdockStatus opdock_plugin_load(OpdockHost *host, const char *name_or_path, OpdockPlugin **plugin,
                                OpdockError *error) {
    return opdock_plugin_load_with(host, name_or_path, NULL, plugin, error);
}
