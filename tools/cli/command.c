#include "command.h"

#include "text/number.h"

#define MAX_THREADS 1024

static const Option help_option = {"help", 'h', NULL, "Show this text"};

int usage_error(const Arguments *arguments, const char *format, ...) {
    const Command *command = arguments->command;
    char message[8192];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    (void)fprintf(stderr, "opdock %s: ", command->name);
    print_text(stderr, message);
    (void)fprintf(stderr, "\nUsage: opdock %s %s\n`opdock %s --help` says more.\n", command->name,
                  command->usage, command->name);
    return EXIT_USAGE;
}

int report_error(const OpdockError *error) {
    print_between(stderr, "opdock: ", error->message, "\n");
    return EXIT_FAILURE;
}

int report_refusal(const Arguments *arguments, const OpdockError *error) {
    return error->code == OPDOCK_INVALID || error->code == OPDOCK_NOT_FOUND
               ? usage_error(arguments, "%s", error->message)
               : report_error(error);
}

static void print_option(const Option *option) {
    char letter[] = {'-', option->letter, ',', '\0'};
    const int width = printf("  %3s --%s %s", option->letter ? letter : "", option->name,
                             option->value ? option->value : "");
    const int column = 28;
    printf("%*s%s\n", width < column ? column - width : 1, "", option->help);
}

static void print_help(const Command *command) {
    printf("Usage: opdock %s %s\n\n%s.\n\n", command->name, command->usage, command->summary);
    printf("%s\nOptions:\n", command->details);
    for (const Option *option = command->options; option->name; option++) {
        if (option->help) {
            print_option(option);
        }
    }
    print_option(&help_option);
}

/* Says whether `word` is this option, and finds a value joined to it: --name=value or -nvalue. */
static bool is_option(const Option *option, const char *word, const char **value) {
    if (word[1] != '-') {
        *value = word[2] ? word + 2 : NULL;
        return word[1] == option->letter;
    }
    const size_t length = strcspn(word + 2, "=");
    *value = word[2 + length] ? word + 3 + length : NULL;
    return strlen(option->name) == length && strncmp(word + 2, option->name, length) == 0;
}

static const Option *find_option(const Command *command, const char *word, const char **value) {
    for (const Option *option = command->options; option->name; option++) {
        if (is_option(option, word, value)) {
            return option;
        }
    }
    return is_option(&help_option, word, value) ? &help_option : NULL;
}

/* Unlike getopt_long() this takes no abbreviations, which a later option could make ambiguous. */
static int parse(int argc, char **argv, Arguments *arguments) {
    bool only_words = false;
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        if (only_words || word[0] != '-' || word[1] == '\0') {
            arguments->words[arguments->num_words++] = word;
            continue;
        }
        if (strcmp(word, "--") == 0) {
            only_words = true;
            continue;
        }
        const char *value = NULL;
        const Option *option = find_option(arguments->command, word, &value);
        if (!option) {
            return usage_error(arguments, "there is no option %s", word);
        }
        if (value && !option->value) {
            return usage_error(arguments, "--%s takes no value, but got %s", option->name, word);
        }
        if (!value && option->value && i + 1 == argc) {
            return usage_error(arguments, "%s must be followed by %s", word, option->value);
        }
        if (!value) {
            value = option->value ? argv[++i] : "";
        }
        arguments->options[arguments->num_options++] = (GivenOption){option->name, value};
    }
    arguments->words[arguments->num_words] = NULL;
    return EXIT_SUCCESS;
}

static int parse_and_run(int argc, char **argv, Arguments *arguments) {
    const Command *command = arguments->command;
    OPDOCK_TRY(parse(argc, argv, arguments));
    if (option_text(arguments, help_option.name)) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (arguments->num_words < command->min_words) {
        return usage_error(arguments, "too few arguments");
    }
    if (arguments->num_words > command->max_words) {
        return usage_error(arguments, "did not expect \"%s\"",
                           arguments->words[command->max_words]);
    }
    return command->run(arguments);
}

/* The words gather at the start of argv, over what has been parsed. */
int command_main(const Command *command, int argc, char **argv) {
    Arguments arguments = {.command = command,
                           .words = argv,
                           .options = calloc((size_t)argc, sizeof *arguments.options)};
    const int status =
        arguments.options ? parse_and_run(argc, argv, &arguments) : report_no_memory();
    free(arguments.options);
    return status;
}

int report_no_memory(void) {
    return report_error(&(OpdockError){OPDOCK_NO_MEMORY, "out of memory"});
}

const char *option_nth(const Arguments *arguments, const char *name, int nth) {
    for (int i = 0; i < arguments->num_options; i++) {
        if (strcmp(arguments->options[i].name, name) == 0 && nth-- == 0) {
            return arguments->options[i].value;
        }
    }
    return NULL;
}

const char *option_text(const Arguments *arguments, const char *name) {
    int count = 0;
    while (option_nth(arguments, name, count)) {
        count++;
    }
    return option_nth(arguments, name, count - 1);
}

static bool is_whole_number(const char *text, uint64_t *number) {
    char *end = (char *)text;
    return scan_uint64(&end, number) == SCAN_OK && !*end;
}

int option_device(const Arguments *arguments, OpdockDeviceType *type, int32_t *id) {
    const char *text = option_text(arguments, "device") ?: "cpu";
    uint64_t number = 0;
    if (strcmp(text, "cpu") != 0 && strcmp(text, "cuda") != 0 &&
        !(strncmp(text, "cuda:", 5) == 0 && is_whole_number(text + 5, &number) &&
          number <= UINT16_MAX)) {
        return usage_error(arguments, "--device must be cpu, cuda or cuda:N, not \"%s\"", text);
    }
    *type = strcmp(text, "cpu") == 0 ? OPDOCK_CPU : OPDOCK_CUDA;
    *id = (int32_t)number;
    return EXIT_SUCCESS;
}

int option_number(const Arguments *arguments, const char *name, uint64_t least, uint64_t most,
                  uint64_t *value) {
    const char *text = option_text(arguments, name);
    if (text && !(is_whole_number(text, value) && *value >= least && *value <= most)) {
        return usage_error(
            arguments, "--%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"",
            name, least, most, text);
    }
    return EXIT_SUCCESS;
}

OpdockLoadOptions load_options(const Arguments *arguments) {
    return (OpdockLoadOptions){.struct_size = sizeof(OpdockLoadOptions),
                               .flags =
                                   option_text(arguments, "isolated") ? OPDOCK_LOAD_ISOLATED : 0};
}

static void print_warning(void *context, const char *message) {
    print_between(stderr, "opdock: warning: ", message, "\n");
}

int open_host(const Arguments *arguments, OpdockHost **host) {
    uint64_t threads = 0;
    uint64_t seed = 0;
    OPDOCK_TRY(option_number(arguments, "threads", 1, MAX_THREADS, &threads));
    OPDOCK_TRY(option_number(arguments, "seed", 0, UINT64_MAX, &seed));
    const OpdockHostOptions options = {.struct_size = sizeof options, .log = print_warning};
    TRY_OR_REPORT(opdock_host_create, &options, host);
    if (threads) {
        TRY_OR_REPORT(opdock_host_set_threads, *host, (int32_t)threads);
    }
    opdock_host_set_seed(*host, seed);
    return EXIT_SUCCESS;
}
