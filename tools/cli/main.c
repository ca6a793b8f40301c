/* The `opdock` command finds the subcommand and runs it. */
#include "command.h"

extern const Command bench_command, check_command, config_command, inspect_command, list_command,
    new_command, run_command;

static const Command *const commands[] = {
    &new_command, &config_command, &list_command,  &inspect_command,
    &run_command, &check_command,  &bench_command, NULL,
};

static void print_overview(FILE *file) {
    (void)fputs("Usage: opdock COMMAND ...\n\n"
                "Builds, checks and runs plugins of tensor operators.\n\nCommands:\n",
                file);
    for (const Command *const *command = commands; *command; command++) {
        (void)fprintf(file, "  %-9s %s\n", (*command)->name, (*command)->summary);
    }
    (void)fputs(
        "\n`opdock COMMAND --help` describes one, and `opdock --version` names the release.\n"
        "The exit status is 0 for success, 1 if the work failed, and 2 for wrong usage.\n",
        file);
}

static bool asks_for_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("opdock %s (ABI %d.%d)\n", opdock_version(), OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR);
        return EXIT_SUCCESS;
    }
    if (asks_for_help(argv[1])) {
        if (argc == 2 || asks_for_help(argv[2])) {
            print_overview(stdout);
            return EXIT_SUCCESS;
        }
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    for (const Command *const *command = commands; *command; command++) {
        if (strcmp(argv[1], (*command)->name) == 0) {
            return command_main(*command, argc - 1, argv + 1);
        }
    }
    print_between(stderr, "opdock: there is no command \"", argv[1], "\"\n\n");
    print_overview(stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    const int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("opdock: cannot write to standard output");
        return EXIT_FAILURE;
    }
    return status;
}
