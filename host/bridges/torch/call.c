#include "call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flat/error.h"
#include "libtorch/executor.h"

enum { MAX_RANGES = 8 };

typedef struct Call {
    OpdockHost *host;
    FlatCall *flat_call;
    const Request *request;
    /* The arguments come first, and then the caller's memory for the results, if there is any. */
    OpdockArray *arrays;
    Layout *layouts;
    uint32_t num_arguments;
    uint32_t num_arrays;
    ShimList *borrowed;            /* the tensors that a call on a GPU has for scratch, or NULL */
    ShimRange *ranges[MAX_RANGES]; /* the profiler's, of which `depth` are open */
    uint32_t depth;
} Call;

/* Fails with a message that starts with the call's label. */
#define REFUSE(call, error, code, ...)                                                             \
    FLAT_WITHIN(FLAT_FAIL(error, code, __VA_ARGS__), error, "%s: ", flat_label((call)->flat_call))

/* ---- Lists --------------------------------------------------------------------------------- */

/* torch can fail to read or write a list only for a wrong position. */

static uint32_t size_of(ShimList *list) {
    size_t size = 0;
    return list && shim.torch_list_size(list, &size) == 0 ? (uint32_t)size : 0;
}

static ShimTensor *tensor_at(ShimList *list, uint32_t i) {
    ShimValue item = 0;
    (void)shim.torch_list_get_item(list, i, &item);
    return (ShimTensor *)(uintptr_t)item;
}

void tensors_delete(ShimList *list) {
    for (uint32_t i = size_of(list); i > 0; i--) {
        (void)shim.aoti_torch_delete_tensor_object(tensor_at(list, i - 1));
    }
    if (list) {
        (void)shim.torch_delete_list(list);
    }
}

/* Makes a list in which each tensor is NULL, or returns NULL. */
static ShimList *new_list(uint32_t size) {
    ShimList *list;
    if (shim.torch_new_list_reserve_size(size, &list) != 0) {
        return NULL;
    }
    for (uint32_t i = 0; i < size; i++) {
        (void)shim.torch_list_push_back(list, 0); /* It has the room. */
    }
    return list;
}

/* ---- Arguments ----------------------------------------------------------------------------- */

static OpdockStatus count_arrays(Call *call, OpdockError *error) {
    const Request *request = call->request;
    const uint32_t num_written = size_of(request->written);
    const uint32_t num_results = request->written ? flat_result_count(call->flat_call) : 0;
    call->num_arrays = num_written + size_of(request->others);
    call->num_arguments = num_written < num_results ? 0 : call->num_arrays - num_results;
    uint32_t num_updated = 0;
    for (uint32_t i = 0; i < call->num_arguments; i++) {
        num_updated += flat_updates(call->flat_call, i);
    }
    if (num_updated && !request->written) {
        return REFUSE(call, error, OPDOCK_INVALID,
                      "it updates an argument in place; use opdock::update, or add +copy");
    }
    if (num_written != num_updated + num_results) {
        return REFUSE(
            call, error, OPDOCK_INVALID,
            "`written` has %u tensors, but must have each updated argument and then %u for "
            "the results",
            num_written, num_results);
    }
    return OPDOCK_OK;
}

/* Describes the tensors of one list. Those that are written go first, since asking to write a lazy
 * copy moves its memory. */
static OpdockStatus describe_list(Call *call, bool is_written, OpdockError *error) {
    ShimList *list = is_written ? call->request->written : call->request->others;
    uint32_t next = 0;
    for (uint32_t i = 0; list && i < call->num_arrays; i++) {
        if (is_written != (i >= call->num_arguments || flat_updates(call->flat_call, i))) {
            continue;
        }
        const char *reason =
            tensor_describe(tensor_at(list, next), is_written, &call->arrays[i], &call->layouts[i]);
        if (reason) {
            const char *others = call->request->written ? "others" : "arguments";
            return REFUSE(call, error, OPDOCK_UNSUPPORTED, "%s[%u] %s",
                          is_written ? "written" : others, next, reason);
        }
        next++;
    }
    return OPDOCK_OK;
}

/* The flat call refuses arguments on two GPUs. */
static void *find_stream(const Call *call) {
    for (uint32_t i = 0; i < call->num_arguments; i++) {
        if (call->arrays[i].device_type == OPDOCK_CUDA) {
            return call->arrays[i].stream;
        }
    }
    return NULL;
}

/* ---- Results ------------------------------------------------------------------------------- */

static bool is_compact(const OpdockArray *array) {
    int64_t stride = OPDOCK_DTYPE_BYTES(array->dtype);
    for (int32_t d = array->ndim - 1; d >= 0; d--) {
        if (array->shape[d] != 1 && array->strides[d] != stride) {
            return false;
        }
        stride *= array->shape[d];
    }
    return true;
}

static bool overlaps_another(const Call *call, uint32_t at) {
    const uintptr_t low = (uintptr_t)call->arrays[at].data;
    const uintptr_t high = low + call->layouts[at].bytes;
    for (uint32_t i = 0; i < call->num_arrays; i++) {
        const uintptr_t other = (uintptr_t)call->arrays[i].data;
        if (i != at && other < high && low < other + call->layouts[i].bytes) {
            return true;
        }
    }
    return false;
}

static OpdockStatus check_given_results(const Call *call, OpdockError *error) {
    for (uint32_t i = call->num_arguments; i < call->num_arrays; i++) {
        if (call->layouts[i].bytes &&
            (!is_compact(&call->arrays[i]) || overlaps_another(call, i))) {
            return REFUSE(call, error, OPDOCK_INVALID,
                          "the tensor for result %u must be contiguous, and overlap no other",
                          i - call->num_arguments);
        }
    }
    return OPDOCK_OK;
}

static bool is_like(const OpdockArray *array, const OpdockArray *outline) {
    bool same = array->dtype == outline->dtype && array->ndim == outline->ndim &&
                array->device_type == (outline->device_type ?: OPDOCK_CPU) &&
                array->device_id == outline->device_id;
    for (int32_t d = 0; same && d < array->ndim; d++) {
        same = array->shape[d] == outline->shape[d];
    }
    return same;
}

static OpdockStatus lend_result(void *context, uint32_t index, const OpdockArray *outline,
                                void **data, OpdockError *error) {
    const Call *call = context;
    const OpdockArray *given = &call->arrays[call->num_arguments + index];
    if (is_like(given, outline)) {
        *data = given->data;
        return OPDOCK_OK;
    }
    return FLAT_FAIL(error, OPDOCK_INVALID, "the tensor for result %u must be %s on %s", index,
                     flat_type_text(outline->dtype, outline->ndim, outline->shape).text,
                     flat_device_text(outline->device_type, outline->device_id).text);
}

static OpdockStatus make_result(void *context, uint32_t index, const OpdockArray *outline,
                                void **data, OpdockError *error) {
    const Call *call = context;
    ShimTensor *tensor = tensor_allocate(call->host, outline, data);
    if (!tensor) {
        return FLAT_FAIL(error, OPDOCK_NO_MEMORY, "there is no memory for a result");
    }
    (void)shim.torch_list_set_item(call->request->results, index, (uintptr_t)tensor);
    return OPDOCK_OK;
}

/* torch allocates on its current stream, which is the call's. */
static void *borrow_gpu(void *context, const OpdockArray *outline) {
    Call *call = context;
    void *data = NULL;
    call->borrowed = call->borrowed ?: new_list(0);
    ShimTensor *tensor = call->borrowed ? tensor_allocate(call->host, outline, &data) : NULL;
    if (tensor && shim.torch_list_push_back(call->borrowed, (uintptr_t)tensor) != 0) {
        (void)shim.aoti_torch_delete_tensor_object(tensor);
        return NULL;
    }
    return tensor ? data : NULL;
}

/* ---- The profiler -------------------------------------------------------------------------- */

static void open_range(Call *call, const char *label) {
    if (call->depth < MAX_RANGES &&
        shim.aoti_record_function_start(label, NULL, NULL, 0, &call->ranges[call->depth]) != 0) {
        call->ranges[call->depth] = NULL;
    }
    call->depth++;
}

static void close_range(Call *call) {
    call->depth--;
    if (call->depth < MAX_RANGES && call->ranges[call->depth]) {
        (void)shim.aoti_record_function_end(call->ranges[call->depth]);
    }
}

static void trace(void *context, const char *work, int32_t begins) {
    if (begins) {
        char label[64];
        (void)snprintf(label, sizeof label, "opdock::%s", work);
        open_range(context, label);
    } else {
        close_range(context);
    }
}

/* ---- The call ------------------------------------------------------------------------------ */

static OpdockStatus describe_and_run(Call *call, OpdockError *error) {
    OPDOCK_TRY(describe_list(call, true, error));
    OPDOCK_TRY(describe_list(call, false, error));
    OPDOCK_TRY(check_given_results(call, error));
    OpdockExecutor executor;
    const FlatRun run = {
        .arguments = call->arrays,
        .num_arguments = call->num_arguments,
        .allocate = call->request->written ? lend_result : make_result,
        .trace = trace,
        .borrow_gpu = borrow_gpu,
        .context = call,
        .stream = find_stream(call),
        .executor = torch_executor(call->host, &executor),
    };
    open_range(call, flat_label(call->flat_call));
    const OpdockStatus status = flat_run(call->flat_call, &run, error);
    close_range(call);
    tensors_delete(call->borrowed);
    return status;
}

static OpdockStatus run_opened(Call *call, Request *request, OpdockError *error) {
    OPDOCK_TRY(count_arrays(call, error));
    request->results = request->written ? NULL : new_list(flat_result_count(call->flat_call));
    call->arrays = calloc(call->num_arrays + (size_t)1, sizeof(OpdockArray) + sizeof(Layout));
    if (!call->arrays || !(request->written || request->results)) {
        return REFUSE(call, error, OPDOCK_NO_MEMORY, "out of memory");
    }
    call->layouts = (Layout *)(void *)(call->arrays + call->num_arrays);
    return describe_and_run(call, error);
}

OpdockStatus call_run(Flat *flat, Request *request, OpdockError *error) {
    const char *name = FLAT_EDGES;
    size_t length = strlen(FLAT_EDGES);
    if (request->name) {
        (void)shim.torch_string_c_str(request->name, &name);
        (void)shim.torch_string_length(request->name, &length);
    }
    Call call = {.host = flat_host(flat), .request = request};
    const OpdockStatus status =
        flat_open(flat, name, length, &call.flat_call, error) ?: run_opened(&call, request, error);
    free(call.arrays);
    flat_close(call.flat_call);
    return status;
}
