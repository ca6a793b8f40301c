/* `opdock config` prints compiler flags, and the folders that build systems ask for. */
#include "command.h"
#include "places.h"

/* Escapes as pkg-config does, for make and for the shell's eval. */
static void print_flag(const char *flag, const char *folder, const char *rest) {
    printf("%s", flag);
    for (; *folder; folder++) {
        printf(strchr(" \t\n!\"#$&'()*;<>?[\\]`{|}", *folder) ? "\\%c" : "%c", *folder);
    }
    printf("%s", rest);
}

static OpdockStatus print_cflags(OpdockError *error) {
    IncludePath path;
    OPDOCK_TRY(find_include_path(&path, error));
    for (int i = 0; i < path.count; i++) {
        print_flag("-I", path.folders[i], " ");
    }
    /* Before gcc 12, a file of kernels finds itself by its path from the working directory.
     * With -I, a user's own features.h or the like there would hide the system's. */
    printf("-iquote. -fvisibility=hidden");
    return OPDOCK_OK;
}

static const char *const bridges[] = {"torch", "onnxruntime"};

/* Returns an exit status, having reported wrong usage. */
static int check_bridge(const Arguments *arguments, const char *name) {
    char known[256] = "";
    for (size_t i = 0; i < sizeof bridges / sizeof bridges[0]; i++) {
        if (strcmp(name, bridges[i]) == 0) {
            return EXIT_SUCCESS;
        }
        const size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", bridges[i]);
    }
    return usage_error(arguments, "there is no bridge '%s'; the bridges are: %s", name, known);
}

static Place place_of(const char *option) {
    static const char *const options[] = {
        [PLACE_CMAKE] = "cmakedir", [PLACE_PKGCONFIG] = "pkgconfigdir", [PLACE_CRATE] = "cratedir"};
    for (int i = 0; i < COUNT_OF(options); i++) {
        if (options[i] && strcmp(option, options[i]) == 0) {
            return (Place)i;
        }
    }
    return PLACE_LIBRARY;
}

static OpdockStatus print_setting(const GivenOption *option, OpdockError *error) {
    const char *name = option->name;
    if (strcmp(name, "cflags") == 0) {
        return print_cflags(error);
    }
    char folder[PATH_MAX];
    OPDOCK_TRY(find_place(place_of(name), folder, error));
    if (strcmp(name, "libs") == 0) {
        print_flag("-L", folder, " ");
        /* The library goes by its full name, since a wheel cannot hold the link libopdock.so. */
        print_flag("-Wl,-rpath,", folder, " -l:libopdock.so.1");
    } else if (strcmp(name, "bridge") == 0) {
        printf("%s/opdock/bridges/%s.so", folder, option->value);
    } else if (strcmp(name, "plugindir") == 0) {
        printf("%s/opdock/plugins", folder);
    } else {
        printf("%s", folder);
    }
    return OPDOCK_OK;
}

static int config(const Arguments *arguments) {
    if (arguments->num_options == 0) {
        return usage_error(arguments, "say what to print");
    }
    for (int i = 0; option_nth(arguments, "bridge", i); i++) {
        const int status = check_bridge(arguments, option_nth(arguments, "bridge", i));
        if (status != EXIT_SUCCESS) {
            return status;
        }
    }
    for (int i = 0; i < arguments->num_options; i++) {
        TRY_OR_REPORT(print_setting, &arguments->options[i]);
        putchar(i + 1 < arguments->num_options ? ' ' : '\n');
    }
    return EXIT_SUCCESS;
}

static const Option options[] = {
    {"cflags", 0, NULL, "Flags to compile a plugin, or a program that embeds the host"},
    {"libs", 0, NULL, "Flags to link such a program; a plugin needs none"},
    {"plugindir", 0, NULL, "The folder from which plugins load by name"},
    {"cmakedir", 0, NULL, "The folder for CMake's -Dopdock_DIR"},
    {"pkgconfigdir", 0, NULL, "The folder for PKG_CONFIG_PATH"},
    {"cratedir", 0, NULL, "The folder of the Rust crate, for a path dependency"},
    {"bridge", 0, "NAME", "The library that runs operators inside torch or onnxruntime"},
    {0},
};

const Command config_command = {
    .name = "config",
    .usage = "OPTION...",
    .summary = "Print the flags and folders for building against opdock",
    .details = "  cc -shared -fPIC $(opdock config --cflags) my.c -o my.so\n"
               "  cc program.c $(opdock config --cflags --libs) -o program\n",
    .options = options,
    .run = config,
};
