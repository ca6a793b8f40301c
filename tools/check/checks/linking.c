#include "linking.h"

#include <gelf.h>
#include <string.h>

#include "samples/random.h"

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

void check_linking(int file, Survey *survey) {
    (void)elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    check_sections(elf, SHT_DYNSYM, survey);
    if (!survey->is_adapted) {
        check_sections(elf, SHT_DYNAMIC, survey);
    }
    (void)elf_end(elf);
}
