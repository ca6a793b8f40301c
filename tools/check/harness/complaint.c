/* The host refuses some faults itself. This file gives each of its complaints a check. */
#include "call.h"

const Check CHECK_LOAD = {"load", FAULT,
                          "Define the export with OPDOCK_PLUGIN, and build with cc -shared -fPIC "
                          "$(opdock config --cflags)."};
static const Check CHECK_ARCHITECTURE = {"architecture", FAULT, "Build it for this machine."};
static const Check CHECK_TRUNCATED = {"truncated", FAULT, "Build or copy the file again."};
static const Check CHECK_UNRESOLVED_SYMBOL = {
    "unresolved-symbol", FAULT, "Link with -Wl,-z,defs, which finds these when you build."};
static const Check CHECK_MISSING_LIBRARY = {
    "missing-library", FAULT, "Link it statically, or ship it with an rpath of $ORIGIN."};
static const Check CHECK_GLIBC = {"glibc", FAULT,
                                  "Build on the oldest system that the plugin must run on."};
static const Check CHECK_ABI_VERSION = {"abi-version", FAULT,
                                        "Build it with the headers of this release."};
const Check CHECK_DESCRIPTOR = {"descriptor", FAULT, "<opdock/abi.h> has the rule for each field."};
const Check CHECK_CONTRACT = {"contract", FAULT, "<opdock/abi.h> has the rule for each service."};
static const Check CHECK_WRONG_THREAD = {
    "wrong-thread", FAULT,
    "Allocate before parallel_for(), a piece for each of res->num_workers. Only fail() may be "
    "called from any thread."};
static const Check CHECK_SPARSE_OUTPUT = {
    "sparse-output", FAULT,
    "indptr runs from 0 to nnz, indices ascend strictly within a row, and the last alloc_sparse() "
    "gives the exact count."};
const Check CHECK_INFERENCE = {"inference", FAULT,
                               "Inference must depend on its arguments alone, and a kernel may "
                               "fill in only the dimensions that it left OPDOCK_UNKNOWN."};
const Check CHECK_PATTERN_CACHE = {
    "pattern-cache", FAULT,
    "A cache entry may depend on nothing but the pattern and its tag, and a pattern that is not "
    "prepared must give the same result."};

Check check_for_complaint(const OpdockError *complaint, Check otherwise) {
    /* The host has one code for every breach of the contract; its words tell them apart. Each row
     * has a broken plugin among the tests, so a change of those words fails a test. */
    static const struct {
        const char *words;
        const Check *check;
    } kinds[] = {
        {"it is truncated", &CHECK_TRUNCATED},
        {"it was built for", &CHECK_ARCHITECTURE},
        {"undefined symbol", &CHECK_UNRESOLVED_SYMBOL},
        {"cannot open shared object", &CHECK_MISSING_LIBRARY},
        {"version `GLIBC_", &CHECK_GLIBC},
        {"it needs ABI", &CHECK_ABI_VERSION},
        {"it refused this host", &CHECK_ABI_VERSION},
        {"not a shared library", &CHECK_LOAD},
        {"does not export", &CHECK_LOAD},
        {"was called inside parallel_for", &CHECK_WRONG_THREAD},
        {"was called from a thread", &CHECK_WRONG_THREAD},
        {"a broken pattern", &CHECK_SPARSE_OUTPUT},
        {"it must call alloc_sparse", &CHECK_SPARSE_OUTPUT},
        {"where inference said", &CHECK_INFERENCE},
        {"the kernel changed the shape", &CHECK_INFERENCE},
        {"pattern_cache has", &CHECK_PATTERN_CACHE},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (strstr(complaint->message, kinds[i].words)) {
            return *kinds[i].check;
        }
    }
    return otherwise;
}
