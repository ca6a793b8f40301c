/* A plugin's file loads, and loading it does no harm. */
#include <dlfcn.h>
#include <fcntl.h>
#include <fenv.h>
#include <unistd.h>

#include "check/job/device_memory.h"
#include "checks.h"

static const Check CHECK_SKIPPED = {"skipped", WARNING,
                                    "Check the spelling, unless it is meant for another host."};
static const Check CHECK_UNLOAD = {
    "unload", WARNING, "Do not link with -z nodelete, or keep a handle of your own library."};

static void on_log(void *journal, const char *message) {
    report(journal, CHECK_SKIPPED, "%s", message);
}

/* The host undoes a change of mode, but another loader, or a thread that the plugin starts, would
 * not. So load the file once more, now that the host has found that safe. */
static void check_bare_load(Journal *journal, const char *path) {
    journal_stage(journal, CHECK_RELOAD, "after the plugin is unloaded and loaded again");
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        journal_plain_stage(journal);
        report(journal, CHECK_UNLOAD, "it stays loaded after its last user has gone");
    } else {
        fenv_t environment;
        (void)fegetenv(&environment);
        const int mode = float_mode();
        journal->hook = HOOK_LOAD;
        library = dlopen(path, RTLD_NOW);
        const bool has_changed = float_mode() != mode;
        (void)fesetenv(&environment);
        journal_plain_stage(journal);
        if (has_changed) {
            report(journal, CHECK_FLOAT_MODE, "loading it changes the rounding or subnormal mode");
        }
    }
    journal->hook = HOOK_UNLOAD;
    if (library) {
        (void)dlclose(library);
    }
    journal->hook = HOOK_NONE;
}

static void describe(const Monitor *monitor, const OpdockPluginDef *def, Survey *survey) {
    Journal *journal = monitor->journal;
    SET_TEXT(survey->name, "%s", def->name);
    SET_TEXT(survey->version, "%s", def->version);
    const bool on_gpu = monitor->device.type != OPDOCK_CPU;
    char *end = survey->ops;
    for (uint32_t i = 0; i < def->ops_count; i++) {
        const char *name = OPDOCK_AT(def, ops, i)->name;
        if (on_gpu && !count_kernels(OPDOCK_AT(def, ops, i), monitor->device.type)) {
            continue;
        }
        if (strlen(name) >= (size_t)(survey->ops + sizeof survey->ops - end)) {
            give_up(journal, "the names of the operators are too long");
        }
        end = stpcpy(end, name) + 1;
        survey->num_ops++;
    }
    survey->is_loaded = true;
    if (survey->num_ops == 0) {
        report(journal, CHECK_UNCHECKED, "it has no operators%s",
               on_gpu ? " with CUDA kernels" : "");
    }
}

void survey_plugin(Monitor *monitor, const char *path, const char *old_path) {
    Journal *journal = monitor->journal;
    Survey *survey = (Survey *)journal->answer;
    const OpdockHostOptions options = {
        .struct_size = sizeof options, .context = journal, .log = on_log};
    OpdockHost *host = NULL;
    OpdockPlugin *plugin = NULL;
    OpdockError error;
    if (monitor->device.type != OPDOCK_CPU) {
        gpu_open(monitor);
    }
    const int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file >= 0) {
        survey->linking = check_linking(journal, file);
        (void)close(file);
    }
    REQUIRE(journal, opdock_host_create, &options, &host);
    if (load_plugin(journal, host, path, &plugin, &error) != OPDOCK_OK) {
        const bool is_descriptor = error.code == OPDOCK_BAD_PLUGIN && !survey->linking.is_adapted;
        report(journal, check_for_complaint(&error, is_descriptor ? CHECK_DESCRIPTOR : CHECK_LOAD),
               "%s", error.message);
    } else {
        describe(monitor, opdock_plugin_def(plugin), survey);
        unload_plugin(journal, plugin);
    }
    opdock_host_release(host);
    if (survey->is_loaded && !survey->linking.is_adapted) {
        check_bare_load(journal, path);
    }
    if (survey->is_loaded && old_path) {
        survey->admits_breaking = compare_descriptors(journal, path, old_path);
    }
}
