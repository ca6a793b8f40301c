/* The subcommands of `opdock` share how they are declared, read their options and fail. */
#pragma once

#include <jansson.h>

#include "io/io.h"

/* Work that fails ends with EXIT_FAILURE, and wrong usage with this. */
#define EXIT_USAGE 2

typedef struct Option {
    const char *name;  /* This is "threads" for --threads. */
    char letter;       /* This is 0 if the option has no short form. */
    const char *value; /* The help calls its value so. It is NULL if the option takes none. */
    const char *help;  /* This is NULL for a private option, which only our Python package gives. */
} Option;

typedef struct Arguments Arguments;

/* The table in main.c lists every subcommand, and each gets --help. */
typedef struct Command {
    const char *name;
    const char *usage; /* This reads like "PLUGIN OP INPUT... [NAME=VALUE...]". */
    const char *summary;
    const char *details;   /* --help prints these paragraphs, which end with a newline. */
    const Option *options; /* An option with no name ends the list. */
    int min_words;
    int max_words;
    int (*run)(const Arguments *arguments); /* This returns the exit status. */
} Command;

typedef struct GivenOption {
    const char *name;
    const char *value; /* This is "" if the option takes none. */
} GivenOption;

/* This is a subcommand's part of the command line. Options may stand anywhere among the words. */
struct Arguments {
    const Command *command;
    char **words; /* NULL follows the last. */
    int num_words;
    GivenOption *options;
    int num_options;
};

/* Parses argv, whose first element is the subcommand's name, and runs the subcommand. */
int command_main(const Command *command, int argc, char **argv);

/* Returns the value that an option was last given, or NULL. */
const char *option_text(const Arguments *arguments, const char *name);

/* Returns the value that an option was given the nth time, counting from 0, or NULL. */
const char *option_nth(const Arguments *arguments, const char *name, int nth);

/* Reads a whole number from `least` to `most`, and leaves *value alone if the option is absent.
 * Returns an exit status, having reported wrong usage. */
int option_number(const Arguments *arguments, const char *name, uint64_t least, uint64_t most,
                  uint64_t *value);

/* Reads --device, which is cpu (the default), cuda or cuda:N. Returns an exit status. */
int option_device(const Arguments *arguments, OpdockDeviceType *type, int32_t *id);

/* Reports wrong usage on standard error, and returns EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) int usage_error(const Arguments *arguments,
                                                      const char *format, ...);

/* These report a failure on standard error, and return EXIT_FAILURE. */
int report_error(const OpdockError *error);
int report_no_memory(void);

/* Calls a function whose last parameter is an OpdockError. If it fails, this reports that and
 * returns EXIT_FAILURE. */
#define TRY_OR_REPORT(function, ...)                                                               \
    do {                                                                                           \
        OpdockError reported_error;                                                                \
        if (function(__VA_ARGS__, &reported_error) != OPDOCK_OK) {                                 \
            return report_error(&reported_error);                                                  \
        }                                                                                          \
    } while (0)

/* Reports the host's refusal of words from the command line, such as an operator's name or an
 * attribute. That is wrong usage, unless the cause lies elsewhere. */
int report_refusal(const Arguments *arguments, const OpdockError *error);

/* A subcommand that loads plugins has this option, which load_options() reads. */
#define ISOLATED_OPTION                                                                            \
    { "isolated", 0, NULL, "Run the plugin in a worker process, and survive its crash" }
OpdockLoadOptions load_options(const Arguments *arguments);

/* Creates a host that logs to standard error and obeys --threads and --seed, where the subcommand
 * has them. Returns an exit status, having reported any failure. Release *host in any case. */
int open_host(const Arguments *arguments, OpdockHost **host);

/* ---- json.c -------------------------------------------------------------------------------- */

/* Returns a string, or null for NULL. Text that is not UTF-8 keeps only its ASCII. */
json_t *json_text(const char *text);

/* Returns the string that an object has under `key`, or NULL. */
#define json_field(object, key) json_string_value(json_object_get(object, key))

/* Appends `item` and returns the array. If either is NULL, releases both and returns NULL. */
json_t *json_with(json_t *array, json_t *item);

/* Prints a value, of which NULL means that memory ran out. Returns an exit status. */
int print_json(json_t *value);
