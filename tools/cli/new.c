/* `opdock new` writes a plugin project from the SDK's template, which is compiled in. */
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "template.h"

#define PLACEHOLDER "@NAME@"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
enum { LONGEST_NAME = 64 };

typedef struct File {
    const char *name; /* This and the text may hold the placeholder. */
    const char *text; /* A folder has NULL. */
} File;

static const File plain_files[] = {
    {PLACEHOLDER ".c", template_plugin_c},
    {"meson.build", template_meson_build_in},
    {"README.md", template_README_md},
    {".gitignore", template_gitignore},
    {0},
};

/* pip builds in an environment that has no opdock, so this project carries the headers. */
static const File python_files[] = {
    {PLACEHOLDER ".c", template_plugin_c},
    {"meson.build", template_python_meson_build_in},
    {"pyproject.toml", template_python_pyproject_toml_in},
    {"test_plugin.py", template_python_test_py_in},
    {"README.md", template_python_README_md},
    {".gitignore", template_gitignore},
    {"include", NULL},
    {"include/opdock", NULL},
    {"include/opdock/abi.h", template_abi_h},
    {"include/opdock/plugin.h", template_plugin_h},
    {0},
};

static void print_filled(FILE *out, const char *text, const char *name) {
    for (const char *place = NULL; (place = strstr(text, PLACEHOLDER));) {
        (void)fprintf(out, "%.*s%s", (int)(place - text), text, name);
        text = place + strlen(PLACEHOLDER);
    }
    (void)fputs(text, out);
}

static Phrase path_of(const File *file, const char *name) {
    const bool named = strncmp(file->name, PLACEHOLDER, strlen(PLACEHOLDER)) == 0;
    return phrase("%s/%s%s", name, named ? name : "",
                  file->name + (named ? strlen(PLACEHOLDER) : 0));
}

static bool write_file(const File *file, const char *name) {
    const Phrase path = path_of(file, name);
    FILE *out = file->text ? fopen(path.text, "wxe") : NULL;
    if (out) {
        print_filled(out, file->text, name);
    }
    if (file->text ? !out || ferror(out) | fclose(out) : mkdir(path.text, 0777) != 0) {
        (void)fprintf(stderr, "opdock: cannot write %s: %m\n", path.text);
        return false;
    }
    return true;
}

static void remove_project(const File *files, ptrdiff_t count, const char *name) {
    while (count--) {
        (void)remove(path_of(&files[count], name).text);
    }
    (void)rmdir(name);
}

/* The name goes into C, Meson and file names as it is, so it may need no quoting in any. */
static int check_name(const Arguments *arguments, const char *name) {
    static const char *const kept_by_meson[] = {
        "all",     "benchmark", "clean", "coverage",    "dist", "distcheck",
        "install", "phony",     "PHONY", "reconfigure", "test", "uninstall",
    };
    if (!strspn(name, LETTERS) || name[strspn(name, LETTERS "_0123456789")] ||
        strlen(name) > LONGEST_NAME) {
        return usage_error(arguments,
                           "the name \"%s\" will not do; use a letter, then letters, digits and _, "
                           "%d at most",
                           name, LONGEST_NAME);
    }
    for (int i = 0; i < COUNT_OF(kept_by_meson); i++) {
        if (strcmp(name, kept_by_meson[i]) == 0) {
            return usage_error(arguments, "Meson keeps the name \"%s\" for itself; try my_%s", name,
                               name);
        }
    }
    return EXIT_SUCCESS;
}

static int new_project(const Arguments *arguments) {
    const char *name = arguments->words[0];
    OPDOCK_TRY(check_name(arguments, name));
    if (mkdir(name, 0777) != 0) {
        (void)fprintf(stderr, "opdock: cannot make the folder %s: %s\n", name,
                      errno == EEXIST ? "it exists already" : strerror(errno));
        return EXIT_FAILURE;
    }
    const bool python = option_text(arguments, "python") != NULL;
    const File *files = python ? python_files : plain_files;
    for (const File *file = files; file->name; file++) {
        if (!write_file(file, name)) {
            remove_project(files, file - files + 1, name);
            return EXIT_FAILURE;
        }
    }
    printf("Wrote %s/%s.c and its project. To build and check it:\n  cd %s && %s\n", name, name,
           name,
           python ? "pip install . pytest && pytest" : "meson setup build && meson test -C build");
    return EXIT_SUCCESS;
}

static const Option options[] = {
    {"python", 0, NULL, "Make it a wheel, which opdock.load(\"NAME\") finds once it is installed"},
    {0},
};

const Command new_command = {
    .name = "new",
    .usage = "[--python] NAME",
    .summary = "Start a plugin project in ./NAME",
    .details =
        "It has one operator, with its backward and samples, and a test that runs the checker.\n",
    .options = options,
    .min_words = 1,
    .max_words = 1,
    .run = new_project,
};
