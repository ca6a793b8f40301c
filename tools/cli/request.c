#include "request.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "columns.h"
#include "input_types.h"
#include "io/text.h"
#include "preview.h"

/* ---- Words --------------------------------------------------------------------------------- */

size_t name_length(const char *word) {
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_') {
        length++;
    }
    return word[length] == '=' ? length : 0;
}

bool has_name(const char *word, const char *name) {
    const size_t length = name_length(word);
    return strlen(name) == length && strncmp(name, word, length) == 0;
}

/* The input that NAME=FILE names, or else the number of inputs. */
static uint32_t named_input(const OpdockOpDef *op, const char *word) {
    uint32_t i = 0;
    while (i < op->inputs_count && !has_name(word, OPDOCK_AT(op, inputs, i)->name)) {
        i++;
    }
    return i;
}

static bool is_attribute(const OpdockOpDef *op, const char *word) {
    return name_length(word) && named_input(op, word) == op->inputs_count;
}

static int bind_attributes(const Arguments *arguments, Job *job) {
    const OpdockOpDef *op = job->op;
    OpdockError error;
    const char **attrs = calloc((size_t)arguments->num_words, sizeof *attrs);
    if (!attrs) {
        return report_no_memory();
    }
    size_t num_attrs = 0;
    for (int w = FIRST_FREE_WORD; w < arguments->num_words; w++) {
        const char *word = arguments->words[w];
        if (is_attribute(op, word)) {
            attrs[num_attrs++] = word;
        }
    }
    const OpdockStatus status =
        opdock_bind(job->plugin, op->name, attrs, num_attrs, &job->binding, &error);
    free(attrs);
    if (status != OPDOCK_OK) {
        return report_refusal(arguments, &error);
    }
    job->op = opdock_binding_op(job->binding);
    return EXIT_SUCCESS;
}

static int assign_named_files(const Arguments *arguments, Job *job) {
    for (int w = FIRST_FREE_WORD; w < arguments->num_words; w++) {
        const char *word = arguments->words[w];
        const uint32_t input = named_input(job->op, word);
        if (input == job->op->inputs_count) {
            continue;
        }
        if (job->paths[input]) {
            return usage_error(arguments, "%s names an input that already has a file", word);
        }
        job->paths[input] = word + name_length(word) + 1;
        job->num_files++;
    }
    return EXIT_SUCCESS;
}

/* They go, in order, to the inputs that were not named. */
static int assign_other_files(const Arguments *arguments, Job *job) {
    uint32_t input = 0;
    for (int w = FIRST_FREE_WORD; w < arguments->num_words; w++) {
        const char *word = arguments->words[w];
        if (name_length(word)) {
            continue;
        }
        while (input < job->op->inputs_count && job->paths[input]) {
            input++;
        }
        if (input == job->op->inputs_count) {
            return usage_error(arguments, "%s takes %u input%s, so %s is one too many",
                               job->op->name, input, input == 1 ? "" : "s", word);
        }
        job->paths[input] = word;
        job->num_files++;
    }
    return EXIT_SUCCESS;
}

int job_load(const Arguments *arguments, Job *job) {
    const char *dtype = option_text(arguments, "dtype");
    *job = (Job){.dtype = dtype ? opdock_dtype_named(dtype) : 0};
    if (dtype && !job->dtype) {
        return usage_error(arguments, "--dtype must be a name such as float32 or int64, not \"%s\"",
                           dtype);
    }
    OPDOCK_TRY(option_device(arguments, &job->device_type, &job->device_id));
    OPDOCK_TRY(open_host(arguments, &job->host));
    OpdockError error;
    if (opdock_plugin_load(job->host, arguments->words[PLUGIN_WORD], &job->plugin, &error)) {
        return report_error(&error);
    }
    if (opdock_plugin_op(job->plugin, arguments->words[OP_WORD], &job->op, &error)) {
        return report_refusal(arguments, &error);
    }
    return EXIT_SUCCESS;
}

bool job_names_files(const Arguments *arguments, const Job *job) {
    bool found = false;
    for (int w = FIRST_FREE_WORD; w < arguments->num_words; w++) {
        found |= !is_attribute(job->op, arguments->words[w]);
    }
    return found;
}

int job_bind(const Arguments *arguments, Job *job) {
    OPDOCK_TRY(bind_attributes(arguments, job));
    OPDOCK_TRY(assign_named_files(arguments, job));
    return assign_other_files(arguments, job);
}

/* ---- Files --------------------------------------------------------------------------------- */

static OpdockStatus make_input(Job *job, uint32_t input, Contents *file, OpdockDType dtype,
                               OpdockError *error) {
    const bool is_graph = OPDOCK_AT(job->op, inputs, input)->flags & OPDOCK_ARG_GRAPH;
    if (!is_graph) {
        OPDOCK_TRY(contents_cast(file, dtype, error));
    }
    file->stype = choose_storage(job->op, input, file);
    return contents_to_tensor(file, job->host, is_graph ? OPDOCK_ENTRIES_GRAPH : 0,
                              &job->inputs[input], error);
}

static OpdockStatus read_files(Job *job, Contents *files, OpdockError *error) {
    FILE *progress = isatty(STDERR_FILENO) ? stderr : NULL;
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        if (job->paths[i]) {
            OPDOCK_TRY(io_read_file(job->paths[i], progress, &files[i], error));
        }
    }
    OpdockDType dtypes[OPDOCK_MAX_ARGS];
    choose_dtypes(job->op, files, job->dtype, dtypes);
    uint64_t columns = 0;
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        Contents *file = &files[i];
        if (job->paths[i]) {
            const bool is_column = file->is_text && file->stype == OPDOCK_DENSE &&
                                   file->ndim == 2 && file->shape[1] == 1;
            columns |= (uint64_t)is_column << i;
            OPDOCK_TRY(io_locate(make_input(job, i, file, dtypes[i], error), job->paths[i], error));
            contents_free(file);
        }
    }
    return take_columns_as_vectors(job, columns, error);
}

int job_read_inputs(const Arguments *arguments, Job *job) {
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        const OpdockArgDef *input = OPDOCK_AT(job->op, inputs, i);
        if (!job->paths[i] && !(input->flags & OPDOCK_ARG_OPTIONAL)) {
            return usage_error(arguments, "%s needs a file for its input %s", job->op->name,
                               input->name);
        }
    }
    Contents files[OPDOCK_MAX_ARGS] = {0};
    OpdockError error;
    const OpdockStatus status = read_files(job, files, &error);
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        contents_free(&files[i]);
    }
    return status == OPDOCK_OK ? EXIT_SUCCESS : report_error(&error);
}

/* ---- Devices ------------------------------------------------------------------------------- */

OpdockStatus move_tensor(OpdockTensor **tensor, OpdockDeviceType type, int32_t id,
                         OpdockError *error) {
    OpdockTensor *source = *tensor;
    OPDOCK_TRY(opdock_tensor_to_device(source, type, id, NULL, tensor, error));
    opdock_tensor_release(source);
    return OPDOCK_OK;
}

OpdockStatus job_move_inputs(Job *job, OpdockError *error) {
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        if (job->inputs[i]) {
            OPDOCK_TRY(move_tensor(&job->inputs[i], job->device_type, job->device_id, error));
        }
    }
    return OPDOCK_OK;
}

OpdockStatus job_wait(const Job *job, OpdockError *error) {
    return opdock_stream_synchronize(job->host, job->device_type, job->device_id, NULL, error);
}

DeviceText job_device(const Job *job) {
    DeviceText name = {"cpu"};
    if (job->device_type != OPDOCK_CPU) {
        (void)snprintf(name.text, sizeof name.text, "cuda:%d", job->device_id);
    }
    return name;
}

/* ---- Reports ------------------------------------------------------------------------------- */

void print_inputs(FILE *file, const Job *job) {
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        if (job->inputs[i]) {
            print_outline(file, OPDOCK_AT(job->op, inputs, i)->name,
                          opdock_tensor_view(job->inputs[i]));
        }
    }
}

void print_kernel(FILE *file, const Job *job, const OpdockInvocation *invocation) {
    const int32_t threads = opdock_host_threads(job->host);
    (void)fprintf(file, "%s.%s ran kernel \"", opdock_plugin_def(job->plugin)->name, job->op->name);
    print_text(file, invocation->kernel->name);
    (void)fprintf(file, "\" (%s) on %s",
                  invocation->fell_back ? "fallback to dense copies" : "native",
                  job_device(job).text);
    if (job->device_type == OPDOCK_CPU) {
        (void)fprintf(file, ", %s, %d thread%s", opdock_isa_name(invocation->isa), threads,
                      threads == 1 ? "" : "s");
    }
    (void)fputc('\n', file);
}

void job_release(Job *job) {
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        opdock_tensor_release(job->inputs[i]);
    }
    opdock_binding_release(job->binding);
    opdock_plugin_release(job->plugin);
    opdock_host_release(job->host);
}
