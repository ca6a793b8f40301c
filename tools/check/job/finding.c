#include "finding.h"

const CheckInfo checks[NUM_CHECKS] = {
    [CHECK_CRASH] = {"crash", FAULT, "Replay the case under gdb to see the line."},
    [CHECK_ABORT] = {"abort", FAULT,
                     "Report a failure with opdock_fail(), not assert() or abort(). In C++, wrap "
                     "each hook in opdock_guarded<>."},
    [CHECK_EXIT] = {"exit", FAULT,
                    "Report a failure with opdock_fail(); the process is not yours."},
    [CHECK_HANG] = {"hang", FAULT,
                    "Look for a loop that an empty or odd size never ends, or a lock that is not "
                    "released. If it is only slow, raise --timeout."},
    [CHECK_PRINTS] = {"prints", WARNING,
                      "The terminal belongs to the caller: say what is wrong with opdock_fail()."},

    [CHECK_LOAD] = {"load", FAULT,
                    "Define the export with OPDOCK_PLUGIN, and build with "
                    "cc -shared -fPIC $(opdock config --cflags)."},
    [CHECK_ARCHITECTURE] = {"architecture", FAULT, "Build it for this machine."},
    [CHECK_TRUNCATED] = {"truncated", FAULT, "Build or copy the file again."},
    [CHECK_UNRESOLVED_SYMBOL] = {"unresolved-symbol", FAULT,
                                 "Link with -Wl,-z,defs, which finds these when you build."},
    [CHECK_MISSING_LIBRARY] = {"missing-library", FAULT,
                               "Link it statically, or ship it with an rpath of $ORIGIN."},
    [CHECK_GLIBC] = {"glibc", FAULT, "Build on the oldest system that the plugin must run on."},
    [CHECK_STRAY_EXPORT] =
        {"stray-export", WARNING,
         "Compile with -fvisibility=hidden, or make them static: a symbol of the "
         "same name in the program would take their place."},
    [CHECK_UNIQUE_SYMBOL] = {"unique-symbol", WARNING,
                             "Compile with -fvisibility=hidden and -fno-gnu-unique. Otherwise the "
                             "plugin never unloads, and a rebuilt one shares its statics."},
    [CHECK_LINKS_OPENMP] =
        {"links-openmp", FAULT,
         "Use res->parallel_for(). A second thread pool fights the caller's, and "
         "hangs in a forked child."},
    [CHECK_LINKS_FRAMEWORK] = {"links-framework", FAULT,
                               "Link nothing of torch or Python: that ties the plugin to one "
                               "release, and keeps it from other hosts."},
    [CHECK_FLOAT_MODE] = {"float-mode", FAULT,
                          "Do not link with -ffast-math or -Ofast, and put back any mode that a "
                          "hook sets."},

    [CHECK_ABI_VERSION] = {"abi-version", FAULT, "Build it with the headers of this release."},
    [CHECK_DESCRIPTOR] = {"descriptor", FAULT, "<opdock/abi.h> has the rule for each field."},
    [CHECK_SKIPPED] = {"skipped", WARNING,
                       "Check the spelling, unless it is meant for another host."},
    [CHECK_SAMPLE] = {"sample", FAULT,
                      "Every call that a sample allows must be valid: mend the operator, or narrow "
                      "the sample with shared names, sums such as k+j, and bounds."},
    [CHECK_UNREACHABLE_KERNEL] =
        {"unreachable-kernel", FAULT,
         "The first match runs: declare the narrower kernel first, and let "
         "inferSType pick its output. If only certain shapes or attributes "
         "lead there, add a sample with them."},
    [CHECK_MISSING_KERNEL] = {"missing-kernel", FAULT,
                              "Add that kernel, or have inferSType pick another storage type or "
                              "refuse the call."},
    [CHECK_MISSING_BACKWARD] = {"missing-backward", WARNING,
                                "Give the kernel a backward, or drop OPDOCK_ARG_DIFFERENTIABLE."},
    [CHECK_UNCHECKED] = {"unchecked", FAULT,
                         "Describe a valid call in the operator's samples, or with --sample."},

    [CHECK_OUT_OF_BOUNDS] = {"out-of-bounds", FAULT,
                             "Check the loop's limits, the last part of a vectorised loop, and the "
                             "size of the dtype and of the index type."},
    [CHECK_USE_AFTER_RELEASE] = {"use-after-release", FAULT,
                                 "Read an output's pointers again after each alloc_sparse(), and "
                                 "keep no scratch or tensor from one call to the next."},
    [CHECK_INPUT_CHANGED] = {"input-changed", FAULT,
                             "Work on a copy in scratch, or flag the input OPDOCK_ARG_MUTATED. "
                             "Patterns, and all that backward is given, are read-only."},
    [CHECK_UNWRITTEN] = {"unwritten", FAULT,
                         "Outputs arrive uninitialised, and so do gradients under "
                         "OPDOCK_KERNEL_WRITES_GRADS: write every element, in empty rows too."},
    [CHECK_UNINITIALISED] = {"uninitialised", FAULT,
                             "Outputs, scratch and cache entries arrive uninitialised: clear them "
                             "before adding to them, and read no further than you asked for."},
    [CHECK_LEAK] =
        {"leak", FAULT,
         "Free it on every path, or take it from res->alloc_cpu(), which needs no free."},
    [CHECK_FAILED_ALLOCATION] = {"failed-allocation", FAULT,
                                 "Test each allocation's result, and return OPDOCK_NO_MEMORY."},

    [CHECK_CONTRACT] = {"contract", FAULT, "<opdock/abi.h> has the rule for each service."},
    [CHECK_WRONG_THREAD] = {"wrong-thread", FAULT,
                            "Allocate before parallel_for(), a piece for each of res->num_workers. "
                            "Only fail() may be called from any thread."},
    [CHECK_SPARSE_OUTPUT] = {"sparse-output", FAULT,
                             "indptr runs from 0 to nnz, indices ascend strictly within a row, and "
                             "the last alloc_sparse() gives the exact count."},
    [CHECK_INFERENCE] = {"inference", FAULT,
                         "Inference must depend on its arguments alone, and a kernel may fill in "
                         "only the dimensions that it left OPDOCK_UNKNOWN."},
    [CHECK_UNKNOWN_SIZE] = {"unknown-size", WARNING,
                            "A compiler asks with OPDOCK_UNKNOWN for sizes: compare them with "
                            "opdock_sizes_differ(), and leave unknown what depends on them."},
    [CHECK_REPEAT] = {"repeat", FAULT,
                      "Keep nothing in static variables, and draw random numbers only from "
                      "res->random_key."},
    [CHECK_PATTERN_CACHE] = {"pattern-cache", FAULT,
                             "A cache entry may depend on nothing but the pattern and its tag, and "
                             "a pattern that is not prepared must give the same result."},
    [CHECK_INDEX_WIDTH] = {"index-width", FAULT,
                           "With OPDOCK_KERNEL_INDEX32, read and write every index array as "
                           "sparse->index_dtype says."},
    [CHECK_INSTRUCTION_SET] = {"instruction-set", FAULT,
                               "One of the code paths that call->isa picks is wrong."},
    [CHECK_SPARSE_VS_DENSE] = {"sparse-vs-dense", FAULT,
                               "One of the two kernels is wrong, or a stored zero differs from an "
                               "absent entry and OPDOCK_OP_ZERO_IS_ABSENT must go."},
    [CHECK_CHUNK_ORDER] = {"chunk-order", FAULT,
                           "Give each chunk its own part of the result, and combine the parts in "
                           "order after parallel_for()."},
    [CHECK_THREADS] = {"threads", FAULT,
                       "Use `worker` and res->num_workers only to pick a workspace, never to split "
                       "or sum the work, and let no two chunks write to one place."},
    [CHECK_CONCURRENT] = {"concurrent", FAULT,
                          "Hooks run on several threads at once: move static buffers to "
                          "res->alloc_cpu()."},
    [CHECK_NO_DEVICE] = {"no-device", FAULT,
                         "Check it on a machine with that GPU, or leave out --device."},
    [CHECK_DEVICE_VS_CPU] = {"device-vs-cpu", FAULT,
                             "Check the last block of threads, empty rows, and that a barrier "
                             "stands between a write to shared memory and its readers."},
    [CHECK_WRONG_STREAM] = {"wrong-stream", FAULT,
                            "Give res->stream to every launch, copy and memset, as "
                            "<opdock/cuda.cuh> does."},

    [CHECK_GRADIENT] = {"gradient", FAULT,
                        "Multiply by the output's gradient, and add to, rather than overwrite, the "
                        "gradient of a value that is used more than once."},
    [CHECK_GRADIENT_SUBSET] =
        {"gradient-subset", FAULT,
         "call->input_grads[i] is NULL unless the caller wants it: test each, "
         "and let none depend on another."},
    [CHECK_GRADIENT_ROW_SPARSE] = {"gradient-row-sparse", FAULT,
                                   "Size it with alloc_sparse(), and write every value: unlike a "
                                   "dense gradient, it does not arrive zeroed."},
    [CHECK_UNREAD] = {"unread", FAULT,
                      "Drop OPDOCK_ARG_UNREAD from each argument whose values backward reads."},

    [CHECK_STATE_LEAK] = {"state-leak", FAULT,
                          "Have destroyOpState free all that createOpState allocated."},
    [CHECK_STATE_REUSE] = {"state-reuse", FAULT,
                           "Later calls may have other shapes, and may come between a forward and "
                           "its backward: keep what backward needs in an OPDOCK_ARG_SAVED output."},
    [CHECK_UNLOAD] = {"unload", WARNING,
                      "Do not link with -z nodelete, or keep a handle of your own library."},
    [CHECK_RELOAD] = {"reload", FAULT,
                      "Leave nothing behind in the process: no thread, handler or setting."},

    [CHECK_REMOVED_OPERATOR] = {"removed-operator", BREAKING, "Keep it, if only as an alias."},
    [CHECK_REMOVED_KERNEL] = {"removed-kernel", BREAKING, "Keep a kernel for such calls."},
    [CHECK_CHANGED_ARGUMENTS] = {"changed-arguments", BREAKING,
                                 "Keep the old ones as they were, and add only optional inputs, at "
                                 "the end."},
    [CHECK_CHANGED_ATTRIBUTE] = {"changed-attribute", BREAKING,
                                 "Keep each attribute's type, default and values, and give a new "
                                 "one a default that means the old behaviour."},
    [CHECK_CHANGED_RESULT] = {"changed-result", BREAKING,
                              "Put the new behaviour behind an attribute."},
    [CHECK_VERSION] =
        {"version", FAULT,
         "Versions only rise, and what breaks callers raises the major number (before "
         "1.0, the minor)."},
};
