/* `opdock check` finds a plugin's faults. */
#include <elf.h>

#include "check/names.h"
#include "check/report.h"
#include "command.h"
#include "io/output.h"

#define DEFAULT_TIMEOUT 10

/* ---- JSON ---------------------------------------------------------------------------------- */

static json_t *text_or_null(const char *text) {
    return json_text(*text ? text : NULL);
}

static json_t *record_json(const Report *report, const Record *record) {
    const Finding *finding = &record->finding;
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:i, s:s, s:o, s:o}", "check",
        finding->check.name, "severity", severity_name(record), "operator",
        json_text(record->op < 0 ? NULL : report->ops[record->op].name), "message",
        json_text(finding->message), "tensor", text_or_null(finding->tensor), "element",
        finding->has_element ? json_integer(finding->element) : json_null(), "expected",
        text_or_null(finding->expected), "actual", text_or_null(finding->actual), "call",
        text_or_null(record->call), "kernel", text_or_null(record->kernel), "case",
        record->case_number == EVERY_CASE ? json_null() : json_integer(record->case_number),
        "count", record->num_cases, "fix", finding->check.fix, "replay",
        text_or_null(replay_command(report, record).text), "run", json_text(record->run));
}

static json_t *op_json(const Report *report, int place) {
    const OpReport *op = &report->ops[place];
    return json_pack("{s:s, s:s, s:i, s:i, s:i, s:i, s:b, s:f}", "name", op->name, "verdict",
                     verdict_names[report_verdict(report, place)], "cases", op->cases, "refused",
                     op->refused, "kernels", op->kernels, "kernels_run", op->kernels_run,
                     "guessed_samples", op->samples_are_guessed, "seconds", op->seconds);
}

static json_t *report_json(const Report *report) {
    json_t *ops = json_array();
    json_t *findings = json_array();
    for (int i = 0; i < report->num_ops; i++) {
        ops = json_with(ops, op_json(report, i));
    }
    for (int i = 0; i < report->num_records; i++) {
        findings = json_with(findings, record_json(report, &report->records[i]));
    }
    json_t *allowed = json_array();
    const char *name = report->options->allowed;
    for (size_t length = 0; (length = next_allowed(&name)); name += length) {
        allowed = json_with(allowed, json_stringn(name, length));
    }
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:I, s:o, s:f, s:o, s:o}", "verdict",
                     verdict_names[report_verdict(report, WHOLE_REPORT)], "plugin",
                     text_or_null(report->survey->name), "version",
                     text_or_null(report->survey->version), "path", json_text(report->path),
                     "glibc", text_or_null(report->survey->linking.glibc), "seed",
                     (json_int_t)report->options->seed, "allowed", allowed, "seconds",
                     report->seconds, "operators", ops, "findings", findings);
}

/* ---- The command --------------------------------------------------------------------------- */

static int read_numbers(const Arguments *arguments, CheckOptions *options) {
    SCOPED(release_host) OpdockHost *host = NULL;
    OPDOCK_TRY(open_host(arguments, &host));
    uint64_t processes = (uint64_t)opdock_host_threads(host);
    uint64_t max_cases = 0;
    uint64_t only_case = 0;
    uint64_t reference = 0;
    uint64_t timeout = DEFAULT_TIMEOUT;
    OPDOCK_TRY(option_number(arguments, "seed", 0, INT64_MAX, &options->seed));
    OPDOCK_TRY(option_number(arguments, "max-cases", 1, INT_MAX, &max_cases));
    OPDOCK_TRY(option_number(arguments, "case", 0, INT_MAX - 1, &only_case));
    OPDOCK_TRY(option_number(arguments, "timeout", 1, INT_MAX, &timeout));
    OPDOCK_TRY(option_number(arguments, "jobs", 1, INT_MAX, &processes));
    OPDOCK_TRY(option_number(arguments, "reference-socket", 1, INT_MAX, &reference));
    const bool replays = option_text(arguments, "case") != NULL;
    options->reference = (int)reference;
    options->max_cases = (int)max_cases;
    options->only_case = replays ? (int)only_case : EVERY_CASE;
    options->limits =
        (JobLimits){.processes = replays ? 0 : (int)processes, .timeout = (int)timeout};
    return EXIT_SUCCESS;
}

/* Joins the lines of every --sample, in memory that the caller frees. */
static int read_samples(const Arguments *arguments, char **samples) {
    const char *line = NULL;
    for (int i = 0; (line = option_nth(arguments, "sample", i)); i++) {
        char *before = *samples;
        if (asprintf(samples, "%s%s\n", before ? before : "", line) < 0) {
            *samples = before;
            return report_no_memory();
        }
        free(before);
    }
    return EXIT_SUCCESS;
}

static int read_allowed(const Arguments *arguments, CheckOptions *options) {
    const char *name = NULL;
    for (int i = 0; (name = option_nth(arguments, "allow", i)); i++) {
        const char *check = strchr(name, ':') ? strchr(name, ':') + 1 : name;
        if (check_rank(check) < 0) {
            return usage_error(arguments,
                               "--allow takes one check, and none is called \"%s\"; the nearest is "
                               "\"%s\", and a report names each in brackets",
                               check, nearest_check(check).text);
        }
        if (strchr(name, ' ') ||
            strlen(options->allowed) + strlen(name) + 2 >= sizeof options->allowed) {
            return usage_error(arguments, "--allow %s has a space, or is one too many", name);
        }
        if (!find_name(options->allowed, name)) {
            ADD_TEXT(options->allowed, "%s%s ", i ? "" : " ", name);
        }
    }
    return EXIT_SUCCESS;
}

/* With `--junit *.so`, or a forgotten FILE, the report would replace a plugin. */
static int check_junit_path(const Arguments *arguments, const char *path) {
    TRY_OR_REPORT(output_check, path);
    char start[SELFMAG] = "";
    FILE *file = fopen(path, "rbe");
    const bool is_library =
        file && fread(start, SELFMAG, 1, file) == 1 && memcmp(start, ELFMAG, SELFMAG) == 0;
    if (file) {
        (void)fclose(file);
    }
    return is_library ? usage_error(arguments,
                                    "--junit %s would replace a library or program; name a file "
                                    "for the report, as in --junit report.xml",
                                    path)
                      : EXIT_SUCCESS;
}

static OpdockStatus draft_junit(const char *path, const Report *report, OpdockError *error) {
    FILE *file = NULL;
    OPDOCK_TRY(output_open(path, &file, error));
    write_junit(file, report);
    return output_close(file, OPDOCK_OK, error);
}

static int check_and_report(const Arguments *arguments, const CheckOptions *options) {
    const char *junit = option_text(arguments, "junit");
    OPDOCK_TRY(junit ? check_junit_path(arguments, junit) : EXIT_SUCCESS);
    SCOPED(report_free) Report report;
    OpdockError error;
    if (check_plugin(options, &report, &error) != OPDOCK_OK) {
        return error.code == OPDOCK_INVALID ? usage_error(arguments, "%s", error.message)
                                            : report_error(&error);
    }
    if (option_text(arguments, "json")) {
        json_auto_t *json = report_json(&report);
        OPDOCK_TRY(print_json(json));
    } else {
        print_summary(&report);
    }
    if (junit &&
        outputs_finish(io_locate(draft_junit(junit, &report, &error), junit, &error), &error)) {
        return report_error(&error);
    }
    return report_verdict(&report, WHOLE_REPORT) == PASSED ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int check(const Arguments *arguments) {
    CheckOptions options = {.program = program_invocation_name,
                            .plugin = arguments->words[0],
                            .against = option_text(arguments, "against"),
                            .op = option_text(arguments, "op"),
                            .save = option_text(arguments, "save"),
                            .settings = option_text(arguments, "shrunk") ?: "",
                            .fails_fast = option_text(arguments, "fail-fast") != NULL,
                            .is_quiet = option_text(arguments, "json") != NULL};
    OPDOCK_TRY(read_numbers(arguments, &options));
    OPDOCK_TRY(read_allowed(arguments, &options));
    if (*options.settings && options.only_case == EVERY_CASE) {
        return usage_error(arguments, "--shrunk changes one case; say which with --case");
    }
    if (options.save && options.only_case != EVERY_CASE) {
        return usage_error(arguments, "--save needs processes of its own; leave out --case");
    }
    OPDOCK_TRY(option_device(arguments, &options.device.type, &options.device.id));
    if ((options.against || options.reference) && options.device.type != OPDOCK_CPU) {
        return usage_error(arguments, "%s compares results on the CPU; leave out --device",
                           options.against ? "--against" : "a reference");
    }
    const int status =
        read_samples(arguments, &options.samples) ?: check_and_report(arguments, &options);
    free(options.samples);
    return status;
}

static const Option options[] = {
    {"op", 0, "OP", "Check only this operator"},
    {"sample", 0, "TEXT", "Add a sample, such as 'x=csr:float32[m,n] dim=0|1'; may be repeated"},
    {"device", 0, "DEVICE", "With cuda or cuda:N, check the CUDA kernels against the CPU's"},
    {"seed", 0, "N", "Draw other calls (default: 0)"},
    {"against", 0, "OLD_PLUGIN", "Also report what would break the callers of an older build"},
    {"allow", 0, "[OP:]CHECK", "Report what this check finds, but do not fail; may be repeated"},
    {"save", 0, "FOLDER", "Write the inputs of each finding there, for `opdock run`"},
    {"json", 0, NULL, "Print the report as JSON"},
    {"junit", 0, "FILE", "Also write it as JUnit XML"},
    {"max-cases", 0, "N", "Stop after N cases of each operator"},
    {"fail-fast", 0, NULL, "Stop at the first fault, and do not shrink its call"},
    {"timeout", 0, "SECONDS", "Take a call that lasts longer for a hang (default: 10)"},
    {"jobs", 'j', "N", "Run N cases at once (default: as many as `opdock run` has threads)"},
    {"case", 0, "N", "Run only this case, in this process, for a debugger"},
    {"shrunk", 0, "SETTINGS", "Shrink that case's call, as the report's replay command says"},
    {"reference-socket", 0, "DESCRIPTOR", NULL},
    {0},
};

const Command check_command = {
    .name = "check",
    .usage = "PLUGIN [OPTION...]",
    .summary = "Find a plugin's faults",
    .details =
        "  opdock check ./my_plugin.so\n\n"
        "Checks the file and its descriptor, then draws calls from each operator's samples and\n"
        "varies them. It looks for stray accesses, unwritten outputs, leaks, wrong gradients, and\n"
        "results that depend on threads, storage type or luck. Each case runs in a process of its\n"
        "own. The exit status is 1 if there is a fault, or an operator could not be checked.\n",
    .options = options,
    .min_words = 1,
    .max_words = 1,
    .run = check,
};
