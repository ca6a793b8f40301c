/* The checker reads what a plugin's file exports and links, without loading it. */
#include <gelf.h>

#include "checks.h"

static const Check CHECK_STRAY_EXPORT = {
    "stray-export", WARNING,
    "Compile with -fvisibility=hidden, or make them static: a symbol of the same name in the "
    "program would take their place."};
static const Check CHECK_UNIQUE_SYMBOL = {
    "unique-symbol", WARNING,
    "Compile with -fvisibility=hidden and -fno-gnu-unique. Otherwise the plugin never unloads, and "
    "a rebuilt one shares its statics."};
static const Check CHECK_LINKS_OPENMP = {"links-openmp", FAULT,
                                         "Use res->parallel_for(). A second thread pool fights the "
                                         "caller's, and hangs in a forked child."};
static const Check CHECK_LINKS_FRAMEWORK = {"links-framework", FAULT,
                                            "Link nothing of torch or Python: that ties the plugin "
                                            "to one release, and keeps it from other hosts."};

/* This counts the symbols of one kind, and names the first few for a message. */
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

static void check_symbols(Journal *journal, Elf *elf, const GElf_Shdr *header, Elf_Data *data,
                          Linking *linking) {
    Symbols stray = {0};
    Symbols unique = {0};
    GElf_Sym symbol;
    linking->is_adapted = true;
    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        if (!name || symbol.st_shndx == SHN_UNDEF) {
            continue;
        }
        if (strcmp(name, "opdock_plugin") == 0) {
            linking->is_adapted = false;
        } else if (GELF_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE) {
            add_symbol(&unique, name);
        } else if (is_stray(&symbol, name)) {
            add_symbol(&stray, name);
        }
    }
    if (stray.count && !linking->is_adapted) {
        report(journal, CHECK_STRAY_EXPORT, "beside opdock_plugin it exports %s", stray.names);
    }
    if (unique.count && !linking->is_adapted) {
        report(journal, CHECK_UNIQUE_SYMBOL, "it has STB_GNU_UNIQUE symbols: %s", unique.names);
    }
}

static void check_libraries(Journal *journal, Elf *elf, const GElf_Shdr *header, Elf_Data *data) {
    static const struct {
        const char *start;
        const Check *check;
    } unwelcome[] = {{"libgomp", &CHECK_LINKS_OPENMP},   {"libomp", &CHECK_LINKS_OPENMP},
                     {"libiomp", &CHECK_LINKS_OPENMP},   {"libtorch", &CHECK_LINKS_FRAMEWORK},
                     {"libc10", &CHECK_LINKS_FRAMEWORK}, {"libpython", &CHECK_LINKS_FRAMEWORK}};
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(data, i, &entry); i++) {
        const char *name =
            entry.d_tag == DT_NEEDED ? elf_strptr(elf, header->sh_link, entry.d_un.d_val) : NULL;
        for (int u = 0; name && u < COUNT_OF(unwelcome); u++) {
            if (starts_with(name, unwelcome[u].start)) {
                report(journal, *unwelcome[u].check, "it links %s", name);
            }
        }
    }
}

/* Every version that the file needs has its name among the strings of its symbols. */
static void find_glibc(Elf *elf, size_t strings, Linking *linking) {
    static const char start[] = "GLIBC_2.";
    const char *text = NULL;
    for (size_t at = 0; (text = elf_strptr(elf, strings, at)); at += strlen(text) + 1) {
        if (starts_with(text, start) && strverscmp(strchr(text, '2'), linking->glibc) > 0) {
            SET_TEXT(linking->glibc, "%s", strchr(text, '2'));
        }
    }
}

static void check_sections(Journal *journal, Elf *elf, Elf64_Word type, Linking *linking) {
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != type) {
            continue;
        }
        if (type == SHT_DYNSYM) {
            check_symbols(journal, elf, &header, elf_getdata(section, NULL), linking);
            find_glibc(elf, header.sh_link, linking);
        } else {
            check_libraries(journal, elf, &header, elf_getdata(section, NULL));
        }
    }
}

Linking check_linking(Journal *journal, int file) {
    Linking linking = {0};
    (void)elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    check_sections(journal, elf, SHT_DYNSYM, &linking);
    if (!linking.is_adapted) {
        check_sections(journal, elf, SHT_DYNAMIC, &linking);
    }
    (void)elf_end(elf);
    return linking;
}
