#include "results.h"

#include "io/output.h"
#include "preview.h"

static void list_results(Request *request, Results *results) {
    results->count = 0;
    for (uint32_t i = 0; i < request->op->outputs_count; i++) {
        const OpdockArgDef *output = OPDOCK_AT(request->op, outputs, i);
        if (!(output->flags & OPDOCK_ARG_SAVED)) {
            results->items[results->count++] =
                (Result){output->name, &request->outputs[i], NULL, NULL};
        }
    }
    for (uint32_t i = 0; i < request->op->inputs_count; i++) {
        const OpdockArgDef *input = OPDOCK_AT(request->op, inputs, i);
        if ((input->flags & OPDOCK_ARG_MUTATED) && request->paths[i]) {
            results->items[results->count++] =
                (Result){input->name, &request->inputs[i], request->paths[i], NULL};
        }
    }
}

/* ---- From -o to a result ------------------------------------------------------------------- */

static int assign_by_name(const Arguments *arguments, const char *word, Results *results) {
    const int length = (int)name_length(word);
    Result *named = NULL;
    char names[1024] = "";
    for (Result *result = results->items; result < results->items + results->count; result++) {
        ADD_TEXT(names, "%s%s", *names ? ", " : "", result->name);
        if (!has_name(word, result->name)) {
            continue;
        }
        if (named) {
            return usage_error(arguments,
                               "-o %s could mean the output or the updated input; give the files "
                               "in order, and without that name",
                               word);
        }
        named = result;
    }
    if (!named) {
        return usage_error(arguments,
                           "-o %s: no result is called %.*s (the results: %s); for a file of that "
                           "name, write -o ./%s",
                           word, length, word, *names ? names : "none", word);
    }
    if (named->path) {
        return usage_error(arguments, "-o %s names a result that already has a file", word);
    }
    named->path = word + length + 1;
    return EXIT_SUCCESS;
}

static int assign_to_next(const Arguments *arguments, const char *path, Results *results) {
    for (Result *result = results->items; result < results->items + results->count; result++) {
        if (!result->path) {
            result->path = path;
            return EXIT_SUCCESS;
        }
    }
    return usage_error(arguments, "%s has %d result%s, so -o %s is one too many",
                       arguments->words[OP_WORD], results->count, results->count == 1 ? "" : "s",
                       path);
}

static int assign_paths(const Arguments *arguments, Results *results) {
    const char *word = NULL;
    for (int i = 0; (word = option_nth(arguments, "output", i)); i++) {
        OPDOCK_TRY(name_length(word) ? assign_by_name(arguments, word, results) : EXIT_SUCCESS);
    }
    for (int i = 0; (word = option_nth(arguments, "output", i)); i++) {
        OPDOCK_TRY(name_length(word) ? EXIT_SUCCESS : assign_to_next(arguments, word, results));
    }
    return EXIT_SUCCESS;
}

/* ---- Files that would lose data ------------------------------------------------------------ */

static bool is_source_of(const Result *input, const char *path) {
    return input->source && is_same_file(input->source, path);
}

static int refuse_overwrite(const Arguments *arguments, const Results *results,
                            const Result *result, const Result *input) {
    char advice[2048] = "";
    for (const Result *each = results->items; each < results->items + results->count; each++) {
        if (each->source) {
            ADD_TEXT(advice, " -o %s=%s", each->name, each->source);
        }
    }
    return usage_error(arguments,
                       "%s would get the result %s, but it is the file of %s, which %s updates; to "
                       "update in place, write%s",
                       result->path, result->name, input->name, arguments->words[OP_WORD], advice);
}

static int check_path(const Arguments *arguments, const Results *results, const Result *result) {
    OpdockError error;
    if (io_check_ending(result->path, &error) != OPDOCK_OK) {
        return usage_error(arguments, "%s", error.message);
    }
    Destination destination;
    if (io_locate(destination_find(result->path, &destination, &error), result->path, &error)) {
        return report_error(&error);
    }
    for (const Result *other = results->items; other < results->items + results->count; other++) {
        if (other < result && other->path && is_same_file(other->path, result->path)) {
            return usage_error(arguments,
                               "the file %s is given twice, for %s and (as %s) for %s, so one "
                               "result would be lost; give each a file of its own",
                               other->path, other->name, result->path, result->name);
        }
        if (is_source_of(other, result->path) && !is_source_of(result, result->path)) {
            return refuse_overwrite(arguments, results, result, other);
        }
    }
    return EXIT_SUCCESS;
}

int results_plan(const Arguments *arguments, Request *request, Results *results) {
    list_results(request, results);
    OPDOCK_TRY(assign_paths(arguments, results));
    for (int i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        OPDOCK_TRY(result->path ? check_path(arguments, results, result) : EXIT_SUCCESS);
    }
    return EXIT_SUCCESS;
}

/* ---- Delivery ------------------------------------------------------------------------------ */

int results_deliver(const Results *results, bool verbose) {
    const Result *end = results->items + results->count;
    const char *paths[2 * OPDOCK_MAX_ARGS] = {0};
    OpdockTensor *tensors[2 * OPDOCK_MAX_ARGS] = {0};
    int num_files = 0;
    OpdockError error;
    for (const Result *result = results->items; result < end; result++) {
        if (move_tensor(result->tensor, OPDOCK_CPU, 0, &error) != OPDOCK_OK) {
            return report_error(&error);
        }
        if (result->path) {
            paths[num_files] = result->path;
            tensors[num_files++] = *result->tensor;
        }
    }
    if (io_write_files(paths, tensors, num_files, &error) != OPDOCK_OK) {
        return report_error(&error);
    }
    for (const Result *result = results->items; result < end; result++) {
        if (!result->path) {
            print_preview(result->name, opdock_tensor_view(*result->tensor));
        } else if (verbose) {
            print_outline(stderr, result->path, opdock_tensor_view(*result->tensor));
        }
    }
    return EXIT_SUCCESS;
}
