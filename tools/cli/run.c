/* opdock run: calls an operator on files. */
#include <limits.h>
#include <string.h>

#include "io/io.h"
#include "job.h"
#include "preview.h"

/* What a call leaves for the user: its outputs, then the inputs that it updates. */
typedef struct Results {
    int count;
    const char *names[2 * OPDOCK_MAX_ARGS];
    OpdockTensor **tensors[2 * OPDOCK_MAX_ARGS]; /* where each will be */
    int num_paths;                               /* the first results go to files */
    const char *paths[2 * OPDOCK_MAX_ARGS];
} Results;

static void find_results(Job *job, OpdockTensor **outputs, Results *results) {
    for (uint32_t i = 0; i < job->op->outputs_count; i++) {
        const OpdockArgDef *output = OPDOCK_AT(job->op, outputs, i);
        if (!(output->flags & OPDOCK_ARG_SAVED)) {
            results->names[results->count] = output->name;
            results->tensors[results->count++] = &outputs[i];
        }
    }
    for (uint32_t i = 0; i < job->op->inputs_count; i++) {
        const OpdockArgDef *input = OPDOCK_AT(job->op, inputs, i);
        if ((input->flags & OPDOCK_ARG_MUTATED) && job->paths[i]) {
            results->names[results->count] = input->name;
            results->tensors[results->count++] = &job->inputs[i];
        }
    }
}

static int assign_paths(const Arguments *arguments, const Job *job, Results *results) {
    const char *path = NULL;
    for (int i = 0; (path = option_nth(arguments, "output", i)); i++) {
        OpdockError error;
        if (i == results->count) {
            return usage_error(arguments, "%s has %d result%s, so -o %s is one too many",
                               job->op->name, i, i == 1 ? "" : "s", path);
        }
        if (io_check_ending(path, &error) != OPDOCK_OK) {
            return usage_error(arguments, "%s", error.message);
        }
        for (int earlier = 0; earlier < i; earlier++) {
            if (strcmp(results->paths[earlier], path) == 0) {
                return usage_error(arguments, "-o %s is given twice, so one result would be lost",
                                   path);
            }
        }
        results->paths[results->num_paths++] = path;
    }
    return EXIT_SUCCESS;
}

static int report_failed_call(const Job *job, const OpdockInvocation *invocation,
                              const OpdockError *error) {
    report_error(error);
    if (error->code == OPDOCK_UNSUPPORTED && !invocation->kernel) {
        (void)fprintf(stderr, "--dtype casts the inputs%s.\n",
                      job->op->flags & OPDOCK_OP_ZERO_IS_ABSENT
                          ? ", and --fallback allows dense copies of sparse ones"
                          : "");
    }
    return EXIT_FAILURE;
}

static int deliver(const Results *results, bool verbose) {
    OpdockTensor *tensors[2 * OPDOCK_MAX_ARGS];
    OpdockError error;
    for (int i = 0; i < results->count; i++) {
        if (move_tensor(results->tensors[i], OPDOCK_CPU, 0, &error) != OPDOCK_OK) {
            return report_error(&error);
        }
        tensors[i] = *results->tensors[i];
    }
    if (io_write_files(results->paths, tensors, results->num_paths, &error) != OPDOCK_OK) {
        return report_error(&error);
    }
    for (int i = 0; i < results->count; i++) {
        if (i >= results->num_paths) {
            print_preview(results->names[i], opdock_tensor_view(tensors[i]));
        } else if (verbose) {
            print_outline(stderr, results->paths[i], opdock_tensor_view(tensors[i]));
        }
    }
    return EXIT_SUCCESS;
}

static int run_job(const Arguments *arguments, Job *job, OpdockTensor **outputs) {
    const bool verbose = option_text(arguments, "verbose") != NULL;
    Results results = {0};
    EXIT_TRY(job_load(arguments, job));
    EXIT_TRY(job_bind(arguments, job));
    find_results(job, outputs, &results);
    EXIT_TRY(assign_paths(arguments, job, &results));
    EXIT_TRY(job_read_inputs(arguments, job));
    if (verbose) {
        print_inputs(stderr, job);
    }
    OpdockInvocation invocation = {
        .struct_size = sizeof invocation,
        .flags = option_text(arguments, "fallback") ? OPDOCK_ALLOW_FALLBACK : 0,
        .inputs = job->inputs,
        .outputs = outputs,
        .num_inputs = job->op->inputs_count,
        .num_outputs = job->op->outputs_count,
        .device_type = job->device_type,
        .device_id = job->device_id};
    OpdockError error;
    if (job_move_inputs(job, &error) || opdock_forward(job->binding, &invocation, &error) ||
        job_wait(job, &error)) {
        return report_failed_call(job, &invocation, &error);
    }
    if (verbose) {
        print_kernel(stderr, job, &invocation);
    }
    return deliver(&results, verbose);
}

static int run(const Arguments *arguments) {
    Job job;
    OpdockTensor *outputs[OPDOCK_MAX_ARGS] = {0};
    const int status = run_job(arguments, &job, outputs);
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        opdock_tensor_release(outputs[i]);
    }
    job_release(&job);
    return status;
}

static const Option options[] = {
    {"output", 'o', "FILE", "Write the next result here; the ending picks the format"},
    {"dtype", 0, "DTYPE", "Cast the inputs that hold values, say to float32"},
    {"device", 0, "DEVICE", "Run on cpu (the default), cuda or cuda:N"},
    {"threads", 0, "N", "Use N threads (default: $OPDOCK_NUM_THREADS, or all CPUs)"},
    {"seed", 0, "N", "Seed a random operator (default: 0)"},
    {"fallback", 0, NULL, "If no kernel takes the sparse inputs, run on dense copies"},
    {"verbose", 'v', NULL, "Name the inputs, kernel and instruction set on standard error"},
    {0},
};

const Command run_command = {
    .name = "run",
    .usage = "PLUGIN OP INPUT... [NAME=VALUE...] [-o OUTPUT]... [OPTION...]",
    .summary = "Run an operator on files",
    .details =
        "  opdock run sparse dot a.mtx x.npy transpose_a=true -o y.npy\n\n"
        "PLUGIN is a name from `opdock list` or the path of a library. Inputs go in order, or by\n"
        "name as in rhs=x.npy; any other NAME=VALUE sets an attribute. The results are the\n"
        "outputs, then any inputs that the operator updates. One with no -o is summarised.\n\n"
        "Files are .npy, SciPy's .npz, and Matrix Market: .mtx, .mtx.gz, .mtx.bz2, or a .tar.gz\n"
        "of the SuiteSparse collection. Values in text take the float type of the other inputs,\n"
        "or else float64.\n",
    .options = options,
    .min_words = 2,
    .max_words = INT_MAX,
    .run = run,
};
