#include "file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fenv.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>

#include "against.h"
#include "call.h"
#include "device_memory.h"
#include "watch.h"

/* ---- Symbols and libraries ----------------------------------------------------------------- */

/* Symbols of one kind, of which a message names the first few. */
typedef struct Symbols {
    int count;
    char names[512];
} Symbols;

static void add_symbol(Symbols *symbols, const char *name) {
    if (++symbols->count <= 5) {
        ADD_TEXT(symbols->names, "%s%s", symbols->count > 1 ? ", " : "", name);
    } else if (symbols->count == 6) {
        ADD_TEXT(symbols->names, " and more");
    }
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Linkers and sanitizers export markers such as _end, and C++ exports templates, weakly. */
static bool is_stray(const GElf_Sym *symbol, const char *name) {
    return GELF_ST_BIND(symbol->st_info) == STB_GLOBAL && symbol->st_shndx != SHN_ABS &&
           (name[0] != '_' || name[1] == 'Z');
}

static void check_symbols(Elf *elf, const GElf_Shdr *header, Elf_Data *data, Survey *survey) {
    Symbols stray = {0};
    Symbols unique = {0};
    GElf_Sym symbol;
    survey->is_adapted = true;
    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        if (!name || symbol.st_shndx == SHN_UNDEF) {
            continue;
        }
        if (strcmp(name, "opdock_plugin") == 0) {
            survey->is_adapted = false;
        } else if (GELF_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE) {
            add_symbol(&unique, name);
        } else if (is_stray(&symbol, name)) {
            add_symbol(&stray, name);
        }
    }
    if (stray.count && !survey->is_adapted) {
        report(CHECK_STRAY_EXPORT, "beside opdock_plugin it exports %s", stray.names);
    }
    if (unique.count && !survey->is_adapted) {
        report(CHECK_UNIQUE_SYMBOL, "it has STB_GNU_UNIQUE symbols: %s", unique.names);
    }
}

static void check_libraries(Elf *elf, const GElf_Shdr *header, Elf_Data *data) {
    static const struct {
        const char *start;
        Check check;
    } unwelcome[] = {{"libgomp", CHECK_LINKS_OPENMP},   {"libomp", CHECK_LINKS_OPENMP},
                     {"libiomp", CHECK_LINKS_OPENMP},   {"libtorch", CHECK_LINKS_FRAMEWORK},
                     {"libc10", CHECK_LINKS_FRAMEWORK}, {"libpython", CHECK_LINKS_FRAMEWORK}};
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(data, i, &entry); i++) {
        const char *name =
            entry.d_tag == DT_NEEDED ? elf_strptr(elf, header->sh_link, entry.d_un.d_val) : NULL;
        for (int u = 0; name && u < COUNT_OF(unwelcome); u++) {
            if (starts_with(name, unwelcome[u].start)) {
                report(unwelcome[u].check, "it links %s", name);
            }
        }
    }
}

/* Every version that the file needs has its name among the strings of its symbols. */
static void find_glibc(Elf *elf, size_t strings, Survey *survey) {
    static const char start[] = "GLIBC_2.";
    const char *text = NULL;
    for (size_t at = 0; (text = elf_strptr(elf, strings, at)); at += strlen(text) + 1) {
        if (starts_with(text, start) && strverscmp(strchr(text, '2'), survey->glibc) > 0) {
            SET_TEXT(survey->glibc, "%s", strchr(text, '2'));
        }
    }
}

static void check_sections(Elf *elf, Elf64_Word type, Survey *survey) {
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != type) {
            continue;
        }
        if (type == SHT_DYNSYM) {
            check_symbols(elf, &header, elf_getdata(section, NULL), survey);
            find_glibc(elf, header.sh_link, survey);
        } else {
            check_libraries(elf, &header, elf_getdata(section, NULL));
        }
    }
}

/* What is wrong with a file that cannot be read is left for the host to say. */
static void check_elf(const char *path, Survey *survey) {
    (void)elf_version(EV_CURRENT);
    const int file = open(path, O_RDONLY | O_NONBLOCK);
    Elf *elf = file < 0 ? NULL : elf_begin(file, ELF_C_READ, NULL);
    check_sections(elf, SHT_DYNSYM, survey);
    if (!survey->is_adapted) {
        check_sections(elf, SHT_DYNAMIC, survey);
    }
    (void)elf_end(elf);
    if (file >= 0) {
        (void)close(file);
    }
}

/* ---- Loading ------------------------------------------------------------------------------- */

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
    check_elf(path, survey);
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
