/* opdock run: calls an operator on files. */
#include <limits.h>

#include "results.h"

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

static int run_job(const Arguments *arguments, Job *job, OpdockTensor **outputs) {
    const bool verbose = option_text(arguments, "verbose") != NULL;
    Results results;
    OPDOCK_TRY(job_load(arguments, job));
    OPDOCK_TRY(job_bind(arguments, job));
    OPDOCK_TRY(results_plan(arguments, job, outputs, &results));
    OPDOCK_TRY(job_read_inputs(arguments, job));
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
    return results_deliver(&results, verbose);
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
    {"output", 'o', "[NAME=]FILE",
     "Write the next or the named result; the ending picks the format"},
    {"dtype", 0, "DTYPE", "Cast the inputs that hold values, say to float32"},
    {"device", 0, "DEVICE", "Run on cpu (the default), cuda or cuda:N"},
    {"threads", 0, "N", "Use N threads (default: $OPDOCK_NUM_THREADS, or all CPUs in the quota)"},
    {"seed", 0, "N", "Seed a random operator (default: 0)"},
    {"fallback", 0, NULL, "If no kernel takes the sparse inputs, run on dense copies"},
    {"verbose", 'v', NULL, "Name the inputs, kernel and instruction set on standard error"},
    {0},
};

const Command run_command = {
    .name = "run",
    .usage = "PLUGIN OP INPUT... [NAME=VALUE...] [-o [NAME=]FILE]... [OPTION...]",
    .summary = "Run an operator on files",
    .details =
        "  opdock run sparse dot a.mtx x.npy transpose_a=true -o y.npy\n"
        "  opdock run optim adagrad w.npy g.npy h.npy lr=0.1 -o weight=w.npy -o h=h.npy\n\n"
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
