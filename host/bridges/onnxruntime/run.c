/* One run of a node, from the runtime's values to flat_run(). */
#include <stdlib.h>
#include <string.h>

#include "node.h"
#include "ranges/ranges.h"

enum { FEW_ARGUMENTS = 16 }; /* So many need no memory from the heap. */

typedef struct Run {
    const Node *node;
    OrtKernelContext *context;
    OpdockExecutor executor;
} Run;

/* ---- The runtime's threads ----------------------------------------------------------------- */

/* The runtime deals out the worker numbers. */
static void work(void *ranges, size_t worker) {
    ranges_work(ranges, (int64_t)worker);
}

static void run_tasks(void *context, int64_t count, OpdockTask task, void *arg) {
    const Run *run = context;
    const int64_t workers = count < run->executor.num_workers ? count : run->executor.num_workers;
    TaskRanges ranges;
    ranges_init(&ranges, workers, count, task, arg);
    OrtStatus *failure =
        run->node->api->KernelContext_ParallelFor(run->context, work, (size_t)workers, 0, &ranges);
    if (failure) {
        run->node->api->ReleaseStatus(failure);
        ranges_work(&ranges, 0);
    }
}

/* ---- Arguments and results ----------------------------------------------------------------- */

/* The runtime makes an output of the dtype that the model declares, which may be a lie. */
static OpdockStatus make_result(void *context, uint32_t index, const OpdockArray *outline,
                                void **data, OpdockError *error) {
    const Run *run = context;
    const OnnxApi *api = run->node->api;
    OrtValue *value = NULL;
    OpdockArray made;
    int64_t shape[FLAT_MAX_RANK];
    OPDOCK_TRY(onnx_check(
        api,
        api->KernelContext_GetOutput(run->context, index, outline->shape, outline->ndim, &value),
        error));
    OPDOCK_TRY(onnx_describe(api, value, run->node->is_on_gpu, &made, shape, error));
    if (made.dtype != outline->dtype) {
        return FLAT_FAIL(error, OPDOCK_INVALID,
                         "the node's output %u is %s, but the model declares %s", index,
                         opdock_dtype_name(outline->dtype),
                         opdock_dtype_name(made.dtype) ?: "another type, or leaves it out");
    }
    const size_t bytes = outline->ndim * sizeof *shape;
    const bool is_empty = outline->ndim && outline->shape[0] == 0; /* Every carrier is. */
    if (made.ndim != outline->ndim || (bytes && memcmp(shape, outline->shape, bytes) != 0) ||
        (!is_empty && made.device_type != (outline->device_type ?: OPDOCK_CPU))) {
        return FLAT_FAIL(error, OPDOCK_INVALID,
                         "the memory for the node's output %u has another shape or device", index);
    }
    *data = made.data;
    return OPDOCK_OK;
}

static OpdockStatus describe_and_run(Run *run, OpdockArray *arrays,
                                     int64_t (*shapes)[FLAT_MAX_RANK], OpdockError *error) {
    const Node *node = run->node;
    const OnnxApi *api = node->api;
    for (uint32_t i = 0; i < node->num_arguments; i++) {
        const OrtValue *value = NULL;
        OPDOCK_TRY(onnx_check(api, api->KernelContext_GetInput(run->context, i, &value), error));
        OPDOCK_TRY(onnx_describe(api, value, node->is_on_gpu, &arrays[i], shapes[i], error));
        if (!arrays[i].dtype) {
            return FLAT_FAIL(error, OPDOCK_INVALID,
                             "%s: the node's input %u is absent, or has a dtype or a rank that "
                             "opdock lacks",
                             flat_label(node->call), i);
        }
    }
    FlatRun flat = {.arguments = arrays,
                    .num_arguments = node->num_arguments,
                    .patterns = node->patterns,
                    .allocate = make_result,
                    .context = run,
                    .executor = &run->executor};
    if (node->is_on_gpu) {
        OPDOCK_TRY(onnx_check(
            api, api->KernelContext_GetGPUComputeStream(run->context, &flat.stream), error));
    }
    return flat_run(node->call, &flat, error);
}

OpdockStatus node_run(const Node *node, OrtKernelContext *context, OpdockError *error) {
    Run run = {node,
               context,
               {.struct_size = sizeof run.executor,
                .num_workers = opdock_host_threads(node->host),
                .run = run_tasks,
                .context = &run}};
    if (node->num_arguments <= FEW_ARGUMENTS) {
        OpdockArray arrays[FEW_ARGUMENTS];
        int64_t shapes[FEW_ARGUMENTS][FLAT_MAX_RANK];
        return describe_and_run(&run, arrays, shapes, error);
    }
    OpdockArray *arrays = calloc(node->num_arguments, sizeof *arrays);
    int64_t(*shapes)[FLAT_MAX_RANK] = calloc(node->num_arguments, sizeof *shapes);
    const OpdockStatus status =
        arrays && shapes ? describe_and_run(&run, arrays, shapes, error) : flat_no_memory(error);
    free(arrays);
    free(shapes);
    return status;
}
