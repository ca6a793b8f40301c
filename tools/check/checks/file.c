#include "file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fenv.h>
#include <string.h>
#include <unistd.h>

#include "against.h"
#include "check/harness/call.h"
#include "check/job/device_memory.h"
#include "check/job/watch.h"
#include "linking.h"

static void on_log(void *context, const char *message) {
    report(CHECK_SKIPPED, "%s", message);
}

/* The host undoes a change of mode, but another loader, or a thread that the plugin starts, would
 * not. So load the file once more, now that the host has found that safe. */
static void check_bare_load(const char *path) {
    journal_stage(CHECK_RELOAD, "after the plugin is unloaded and loaded again");
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        journal_plain_stage();
        report(CHECK_UNLOAD, "it stays loaded after its last user has gone");
    } else {
        fenv_t environment;
        (void)fegetenv(&environment);
        const int mode = float_mode();
        journal->hook = "loading the plugin";
        library = dlopen(path, RTLD_NOW);
        const bool has_changed = float_mode() != mode;
        (void)fesetenv(&environment);
        journal_plain_stage();
        if (has_changed) {
            report(CHECK_FLOAT_MODE, "loading it changes the rounding or subnormal mode");
        }
    }
    journal->hook = "unloading the plugin";
    if (library) {
        (void)dlclose(library);
    }
    journal->hook = NULL;
}

static void describe(const OpdockPluginDef *def, Survey *survey) {
    SET_TEXT(survey->name, "%s", def->name);
    SET_TEXT(survey->version, "%s", def->version);
    const bool on_gpu = checked_device.type != OPDOCK_CPU;
    char *end = survey->ops;
    for (uint32_t i = 0; i < def->ops_count; i++) {
        const char *name = OPDOCK_AT(def, ops, i)->name;
        if (on_gpu && !runs_on(OPDOCK_AT(def, ops, i), checked_device.type)) {
            continue;
        }
        if (strlen(name) >= (size_t)(survey->ops + sizeof survey->ops - end)) {
            give_up("the names of the operators are too long");
        }
        end = stpcpy(end, name) + 1;
        survey->num_ops++;
    }
    survey->is_loaded = true;
    if (survey->num_ops == 0) {
        report(CHECK_UNCHECKED, "it has no operators%s", on_gpu ? " with CUDA kernels" : "");
    }
}

void survey_plugin(const char *path, const char *old_path) {
    Survey *survey = (Survey *)journal->answer;
    const OpdockHostOptions options = {.struct_size = sizeof options, .log = on_log};
    OpdockHost *host = NULL;
    OpdockPlugin *plugin = NULL;
    OpdockError error;
    if (checked_device.type != OPDOCK_CPU) {
        gpu_open();
    }
    const int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file >= 0) {
        check_linking(file, survey);
        (void)close(file);
    }
    REQUIRE(opdock_host_create, &options, &host);
    if (load_plugin(host, path, &plugin, &error) != OPDOCK_OK) {
        const bool is_descriptor = error.code == OPDOCK_BAD_PLUGIN && !survey->is_adapted;
        report(check_for_complaint(&error, is_descriptor ? CHECK_DESCRIPTOR : CHECK_LOAD), "%s",
               error.message);
    } else {
        describe(opdock_plugin_def(plugin), survey);
        unload_plugin(plugin);
    }
    opdock_host_release(host);
    if (survey->is_loaded && !survey->is_adapted) {
        check_bare_load(path);
    }
    if (survey->is_loaded && old_path) {
        survey->admits_breaking = compare_descriptors(path, old_path);
    }
}
