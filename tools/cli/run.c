/* `opdock run` calls an operator on files. */
#include <limits.h>

#include "results.h"

static int report_failed_call(const Request *request, const OpdockError *error) {
    report_error(error);
    if (error->code == OPDOCK_UNSUPPORTED && !request->invocation.kernel) {
        (void)fprintf(stderr, "--dtype casts the inputs%s.\n",
                      request->op->flags & OPDOCK_OP_ZERO_IS_ABSENT
                          ? ", and --fallback allows dense copies of sparse ones"
                          : "");
    }
    return EXIT_FAILURE;
}

static int run_request(const Arguments *arguments, Request *request) {
    const bool verbose = option_text(arguments, "verbose") != NULL;
    Results results;
    OPDOCK_TRY(request_load(arguments, request));
    OPDOCK_TRY(request_bind(arguments, request));
    OPDOCK_TRY(results_plan(arguments, request, &results));
    OPDOCK_TRY(request_read_inputs(arguments, request));
    if (verbose) {
        print_inputs(stderr, request);
    }
    OpdockError error;
    if (request_prepare(arguments, request, &error) ||
        opdock_forward(request->binding, &request->invocation, &error) ||
        request_wait(request, &error)) {
        return report_failed_call(request, &error);
    }
    if (verbose) {
        print_kernel(stderr, request);
    }
    return results_deliver(&results, verbose);
}

static int run(const Arguments *arguments) {
    Request request;
    const int status = run_request(arguments, &request);
    request_release(&request);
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
