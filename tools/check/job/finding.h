/* The checks, and what one of them has found. */
#ifndef OPDOCK_CHECK_FINDING_H
#define OPDOCK_CHECK_FINDING_H

#include <stdbool.h>
#include <stdint.h>

typedef enum Check {
    /* A job dies. Zero, so that a death is a crash unless something more exact is to blame. */
    CHECK_CRASH,
    CHECK_ABORT,
    CHECK_EXIT,
    CHECK_HANG,
    CHECK_PRINTS,
    /* The file */
    CHECK_LOAD,
    CHECK_ARCHITECTURE,
    CHECK_TRUNCATED,
    CHECK_UNRESOLVED_SYMBOL,
    CHECK_MISSING_LIBRARY,
    CHECK_GLIBC,
    CHECK_STRAY_EXPORT,
    CHECK_UNIQUE_SYMBOL,
    CHECK_LINKS_OPENMP,
    CHECK_LINKS_FRAMEWORK,
    CHECK_FLOAT_MODE,
    /* The descriptor */
    CHECK_ABI_VERSION,
    CHECK_DESCRIPTOR,
    CHECK_SKIPPED,
    CHECK_SAMPLE,
    CHECK_UNREACHABLE_KERNEL,
    CHECK_MISSING_KERNEL,
    CHECK_MISSING_BACKWARD,
    CHECK_UNCHECKED,
    /* Memory */
    CHECK_OUT_OF_BOUNDS,
    CHECK_USE_AFTER_RELEASE,
    CHECK_INPUT_CHANGED,
    CHECK_UNWRITTEN,
    CHECK_UNINITIALISED,
    CHECK_LEAK,
    CHECK_FAILED_ALLOCATION,
    /* Results */
    CHECK_CONTRACT,
    CHECK_WRONG_THREAD,
    CHECK_SPARSE_OUTPUT,
    CHECK_INFERENCE,
    CHECK_UNKNOWN_SIZE,
    CHECK_REPEAT,
    CHECK_PATTERN_CACHE,
    CHECK_INDEX_WIDTH,
    CHECK_INSTRUCTION_SET,
    CHECK_SPARSE_VS_DENSE,
    CHECK_CHUNK_ORDER,
    CHECK_THREADS,
    CHECK_CONCURRENT,
    CHECK_NO_DEVICE,
    CHECK_DEVICE_VS_CPU,
    CHECK_WRONG_STREAM,
    /* Gradients */
    CHECK_GRADIENT,
    CHECK_GRADIENT_SUBSET,
    CHECK_GRADIENT_ROW_SPARSE,
    CHECK_UNREAD,
    /* Lifecycle */
    CHECK_STATE_LEAK,
    CHECK_STATE_REUSE,
    CHECK_UNLOAD,
    CHECK_RELOAD,
    /* Against an older build */
    CHECK_REMOVED_OPERATOR,
    CHECK_REMOVED_KERNEL,
    CHECK_CHANGED_ARGUMENTS,
    CHECK_CHANGED_ATTRIBUTE,
    CHECK_CHANGED_RESULT,
    CHECK_VERSION,
    NUM_CHECKS
} Check;

typedef enum Severity {
    FAULT,
    WARNING,
    BREAKING, /* a fault, unless the version number admits it */
} Severity;

typedef struct CheckInfo {
    const char *name;
    Severity severity;
    const char *fix;
} CheckInfo;

extern const CheckInfo checks[NUM_CHECKS];

#define TENSOR_NAME_BYTES 128

/* Text that does not apply is empty. */
typedef struct Finding {
    Check check;
    bool has_element;
    int64_t element; /* its place among the tensor's stored values, or in its index array */
    char tensor[TENSOR_NAME_BYTES];
    char expected[128];
    char actual[128];
    char message[1536];
} Finding;

#endif
