/* `opdock new` writes a plugin project from the SDK's templates, which are compiled in. */
#include <sys/stat.h>

#include "command.h"
#include "places.h"
#include "project.h"
#include "template.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
enum { LONGEST_NAME = 64, MOST_FILES = 4 };

typedef struct File {
    const char *path; /* NULL ends a list that is not full. */
    const char *text;
} File;

typedef struct Build {
    const char *name;
    const char *title;
    const char *commands; /* These build and check a project that is no wheel. */
    const char *built;    /* The commands make this folder. */
    const char *kept;     /* It cannot build a plugin with one of these names. */
    File plain[MOST_FILES];
    File wheel[MOST_FILES];
} Build;

static const Build meson = {
    .name = "meson",
    .title = "Meson",
    .commands = "meson setup build && meson test -C build",
    .built = "build",
    .kept = " all benchmark clean coverage dist distcheck install phony PHONY reconfigure test "
            "uninstall ",
    .plain = {{"meson.build", template_meson_meson_build_in},
              {"plugin.map", template_opdock_plugin_map},
              {"README.md", template_meson_README_md}},
    .wheel = {{"meson.build", template_meson_wheel_build_in},
              {"old_glibc.h", template_python_old_glibc_h},
              {"pyproject.toml", template_meson_pyproject_toml_in}},
};

static const Build cmake = {
    .name = "cmake",
    .title = "CMake",
    .commands = "cmake -B build && cmake --build build && ctest --test-dir build -V",
    .built = "build",
    .kept = " all ALL_BUILD clean cmake_check_build_system cmake_force default_target depend "
            "edit_cache help install INSTALL list_install_components Makefile package PACKAGE "
            "package_source preinstall PROPERTIES rebuild_cache RUN_TESTS test ZERO_CHECK ",
    .plain = {{"CMakeLists.txt", template_cmake_CMakeLists_txt_in},
              {"README.md", template_cmake_README_md}},
    .wheel = {{"CMakeLists.txt", template_cmake_wheel_txt_in},
              {"opdockPlugin.cmake", template_cmake_opdockPlugin_cmake},
              {"old_glibc.h", template_python_old_glibc_h},
              {"pyproject.toml", template_cmake_pyproject_toml_in}},
};

static const Build cargo = {
    .name = "cargo",
    .title = "Cargo",
    .commands = "cargo test",
    .built = "target",
    .kept = " opdock std test ",
    .plain = {{"Cargo.toml", template_cargo_Cargo_toml_in},
              {"tests/check.rs", template_cargo_check_rs},
              {"README.md", template_cargo_README_md}},
    .wheel = {{"Cargo.toml", template_cargo_Cargo_toml_in},
              {"meson.build", template_cargo_wheel_build_in},
              {"pyproject.toml", template_meson_pyproject_toml_in}},
};

static const File every_wheel[MOST_FILES] = {
    {"test_plugin.py", template_python_test_py_in},
    {"README.md", template_python_README_md},
};

typedef struct Language {
    const char *name; /* Meson calls it so too. */
    const char *text;
    const char *suffix; /* This follows the plugin's name, unless Cargo names the file. */
    const char *in_cmake;
    const char *standard;
    const Build *usual;
    const Build *other; /* This may be NULL. */
} Language;

static const Language languages[] = {
    {"c", template_plugin_c, ".c", "C", "c_std=c11", &meson, &cmake},
    {"cpp", template_plugin_cc, ".cc", "CXX", "cpp_std=c++17", &meson, &cmake},
    {"rust", template_plugin_rs, "", "", "", &cargo, NULL},
};

typedef struct Project {
    const char *name;
    const Language *language;
    const Build *build;
    bool is_wheel;
} Project;

/* ---- Choosing ------------------------------------------------------------------------------ */

/* Each of these returns an exit status, having reported wrong usage. */
static int choose_language(const Arguments *arguments, Project *project) {
    const char *name = option_text(arguments, "lang") ?: "c";
    for (int i = 0; i < COUNT_OF(languages); i++) {
        if (strcmp(name, languages[i].name) == 0) {
            project->language = &languages[i];
            return EXIT_SUCCESS;
        }
    }
    return usage_error(arguments, "there is no language '%s'; use c, cpp or rust", name);
}

static int choose_build(const Arguments *arguments, Project *project) {
    const Build *usual = project->language->usual;
    const Build *other = project->language->other;
    const char *name = option_text(arguments, "build") ?: usual->name;
    project->build = other && strcmp(name, other->name) == 0 ? other : usual;
    if (strcmp(name, project->build->name) == 0) {
        return EXIT_SUCCESS;
    }
    return usage_error(arguments, "a project in %s is built by %s%s%s, and not by '%s'",
                       project->language->name, usual->name, other ? " or " : "",
                       other ? other->name : "", name);
}

/* The name goes into source, build files and file names as it is, so it may need no quoting. */
static int check_name(const Arguments *arguments, const Project *project) {
    const char *name = project->name;
    if (!strspn(name, LETTERS) || name[strspn(name, LETTERS "_0123456789")] ||
        strlen(name) > LONGEST_NAME) {
        return usage_error(arguments,
                           "the name \"%s\" will not do; use a letter, then letters, digits and _, "
                           "%d at most",
                           name, LONGEST_NAME);
    }
    const Phrase word = phrase(" %s ", name);
    const Build *wrapper = project->is_wheel && project->build == &cargo ? &meson : project->build;
    const char *keeper = strstr(project->build->kept, word.text) ? project->build->title
                         : strstr(wrapper->kept, word.text)      ? wrapper->title
                                                                 : NULL;
    if (keeper) {
        return usage_error(arguments, "%s keeps the name \"%s\" for itself; try my_%s", keeper,
                           name, name);
    }
    if (strstr(BUNDLED_PLUGINS, word.text)) {
        return usage_error(arguments, "one of opdock's own plugins has the name \"%s\"; try my_%s",
                           name, name);
    }
    return EXIT_SUCCESS;
}

/* ---- Writing ------------------------------------------------------------------------------- */

static Phrase source_of(const Project *project) {
    return project->build == &cargo ? phrase("src/lib.rs")
                                    : phrase("%s%s", project->name, project->language->suffix);
}

static bool write_files(const Project *project, const File files[MOST_FILES]) {
    const Phrase source = source_of(project);
    const Blank blanks[] = {
        {"@NAME@", project->name},
        {"@SOURCE@", source.text},
        {"@BUILT@", project->build->built},
        {"@COPY@", project->build == &cargo ? "opdock" : "include"},
        {"@MESON_LANGUAGE@", project->language->name},
        {"@CMAKE_LANGUAGE@", project->language->in_cmake},
        {"@STANDARD@", project->language->standard},
        {0},
    };
    for (int i = 0; i < MOST_FILES && files[i].path; i++) {
        if (!project_write(project->name, files[i].path, files[i].text, blanks)) {
            return false;
        }
    }
    return true;
}

/* Cargo would need the crate's absolute path, and pip builds in an environment that has no opdock.
 * So those projects carry the SDK. Returns an exit status. */
static int copy_sdk(const Project *project) {
    bool is_copied = true;
    if (project->build == &cargo) {
        char crate[PATH_MAX];
        TRY_OR_REPORT(find_place, PLACE_CRATE, crate);
        is_copied = project_copy(project->name, "opdock", crate, "Cargo.toml") &&
                    project_copy(project->name, "opdock", crate, "src");
    } else if (project->is_wheel) {
        IncludePath path;
        TRY_OR_REPORT(find_include_path, &path);
        for (int i = 0; is_copied && i < path.count; i++) {
            is_copied = project_copy(project->name, "include", path.folders[i], "opdock");
        }
    }
    return is_copied ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool write_project(const Project *project) {
    const Phrase source = source_of(project);
    const File every_project[MOST_FILES] = {{source.text, project->language->text},
                                            {".gitignore", template_gitignore}};
    return write_files(project, every_project) &&
           write_files(project,
                       project->is_wheel ? project->build->wheel : project->build->plain) &&
           (!project->is_wheel || write_files(project, every_wheel)) &&
           copy_sdk(project) == EXIT_SUCCESS;
}

static int new_project(const Arguments *arguments) {
    const char *name = arguments->words[0];
    Project project = {name, languages, &meson, option_text(arguments, "python") != NULL};
    OPDOCK_TRY(choose_language(arguments, &project));
    OPDOCK_TRY(choose_build(arguments, &project));
    OPDOCK_TRY(check_name(arguments, &project));
    if (mkdir(name, 0777) != 0) {
        (void)fprintf(stderr, "opdock: cannot make the folder %s: %s\n", name,
                      errno == EEXIST ? "it exists already" : strerror(errno));
        return EXIT_FAILURE;
    }
    if (!write_project(&project)) {
        project_remove(name);
        return EXIT_FAILURE;
    }
    printf("Wrote %s/%s and its project. To build and check it:\n  cd %s && %s\n", name,
           source_of(&project).text, name,
           project.is_wheel ? "pip install . pytest && pytest" : project.build->commands);
    return EXIT_SUCCESS;
}

static const Option options[] = {
    {"lang", 0, "LANG", "Write it in c (the default), cpp or rust"},
    {"build", 0, "TOOL", "Build C or C++ with meson (the default) or cmake; Rust uses cargo"},
    {"python", 0, NULL, "Make it a wheel, which opdock.load(\"NAME\") finds once it is installed"},
    {0},
};

const Command new_command = {
    .name = "new",
    .usage = "NAME [--lang LANG] [--build TOOL] [--python]",
    .summary = "Start a plugin project in ./NAME",
    .details = "It has one operator with its gradient, and a test that runs the checker.\n",
    .options = options,
    .min_words = 1,
    .max_words = 1,
    .run = new_project,
};
