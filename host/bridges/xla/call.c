#include "call.h"

#include <stdlib.h>
#include <string.h>

#include "complaint.h"
#include "flat/error.h"
#include "scratch.h"

/* A call with no more arrays than this keeps its lists on the stack. */
enum { FEW = 24 };

enum { KIND_PLAIN = '.', KIND_KEY = 'k', KIND_VARIABLE = 'v', KIND_WIDENED = 'w' };

/* An argument of one of these kinds has the bytes of such values along its last axis. */
static const struct {
    char kind;
    OpdockDType dtype;
} IN_BYTES[] = {
    {'d', OPDOCK_FLOAT64}, {'q', OPDOCK_INT64}, {'u', OPDOCK_UINT64}, {'z', OPDOCK_COMPLEX128}};

/* This is what the bridge holds for an argument or a result while the call runs. */
typedef struct Held {
    int64_t shape[FLAT_MAX_RANK];
    OpdockTensor *copy; /* It is on the CPU, or is int64 where XLA's buffer is int32. */
} Held;

typedef struct Call {
    OpdockHost *host;
    const FlatCall *flat;
    const XlaFrame *frame;
    Place place;
    const char *kinds;     /* There is one for each argument. */
    const int32_t *counts; /* There is one for each argument, and then for each result. */
    uint32_t num_arguments, num_results; /* These leave out the counts, which come last. */
    OpdockArray *arguments;
    Held *held;
    Scratch *scratch;
} Call;

static OpdockDType dtype_of(const XlaBuffer *buffer) {
    static const OpdockDType dtypes[] = {
        [XLA_PRED] = OPDOCK_BOOL,     [XLA_S8] = OPDOCK_INT8,       [XLA_S16] = OPDOCK_INT16,
        [XLA_S32] = OPDOCK_INT32,     [XLA_S64] = OPDOCK_INT64,     [XLA_U8] = OPDOCK_UINT8,
        [XLA_U16] = OPDOCK_UINT16,    [XLA_U32] = OPDOCK_UINT32,    [XLA_U64] = OPDOCK_UINT64,
        [XLA_F16] = OPDOCK_FLOAT16,   [XLA_F32] = OPDOCK_FLOAT32,   [XLA_F64] = OPDOCK_FLOAT64,
        [XLA_C64] = OPDOCK_COMPLEX64, [XLA_BF16] = OPDOCK_BFLOAT16, [XLA_C128] = OPDOCK_COMPLEX128,
    };
    return (size_t)buffer->dtype < sizeof dtypes / sizeof *dtypes ? dtypes[buffer->dtype] : 0;
}

static size_t product(const int64_t *sizes, int64_t count) {
    size_t total = 1;
    for (int64_t d = 0; d < count; d++) {
        total *= (size_t)sizes[d];
    }
    return total;
}

static bool holds_bytes_of(const XlaBuffer *buffer, OpdockDType dtype) {
    return buffer->dtype == XLA_U8 && buffer->rank &&
           buffer->dims[buffer->rank - 1] == OPDOCK_DTYPE_BYTES(dtype);
}

static OpdockStatus malformed(const char *what, OpdockError *error) {
    return FLAT_FAIL(error, OPDOCK_INVALID, "the call of opdock is malformed: %s", what);
}

static OpdockStatus need_cpu(const Call *call, const char *what, OpdockError *error) {
    return call->place.device_type == OPDOCK_CPU
               ? OPDOCK_OK
               : FLAT_FAIL(error, OPDOCK_UNSUPPORTED, "on a GPU, opdock cannot serve %s", what);
}

/* Counts are numbered through the last arguments, and then through the last results. */
static OpdockStatus find_count(const Call *call, int32_t number, int32_t **count, bool *is_result,
                               OpdockError *error) {
    const XlaFrame *frame = call->frame;
    const int64_t given = frame->args.size - call->num_arguments;
    *is_result = number >= given;
    const XlaBuffers *list = *is_result ? &frame->rets : &frame->args;
    const int64_t at = number + (*is_result ? call->num_results - given : call->num_arguments);
    if (at >= list->size || list->buffers[at]->dtype != XLA_S32 || list->buffers[at]->rank) {
        return malformed("a count must be one int32", error);
    }
    *count = list->buffers[at]->data;
    return need_cpu(call, "a padded array", error);
}

/* ---- Arguments ----------------------------------------------------------------------------- */

static OpdockStatus trim(const Call *call, uint32_t i, OpdockError *error) {
    OpdockArray *array = &call->arguments[i];
    int32_t *count = NULL;
    bool is_result = false;
    OPDOCK_TRY(find_count(call, call->counts[i], &count, &is_result, error));
    if (is_result || !array->ndim || *count < 0 || *count > array->shape[0]) {
        return malformed("a count is outside its array", error);
    }
    int64_t *shape = call->held[i].shape;
    array->shape = memcpy(shape, array->shape, array->ndim * sizeof *shape);
    shape[0] = *count;
    return OPDOCK_OK;
}

static OpdockStatus widen(const Call *call, uint32_t i, OpdockError *error) {
    OpdockArray *array = &call->arguments[i];
    if (array->dtype != OPDOCK_INT32) {
        return malformed("only int32 can be widened", error);
    }
    OPDOCK_TRY(need_cpu(call, "an int64 input without jax_enable_x64", error));
    array->dtype = OPDOCK_INT64;
    OPDOCK_TRY(opdock_tensor_empty(call->host, array, &call->held[i].copy, error));
    const int32_t *from = array->data;
    int64_t *to = array->data = opdock_tensor_view(call->held[i].copy)->data;
    for (size_t k = product(array->shape, array->ndim); k--;) {
        to[k] = from[k];
    }
    return OPDOCK_OK;
}

static OpdockStatus bring_to_cpu(const Call *call, uint32_t i, OpdockError *error) {
    OpdockArray *array = &call->arguments[i];
    if (array->device_type == OPDOCK_CPU) {
        return OPDOCK_OK;
    }
    OpdockTensor *wrapped = NULL;
    OPDOCK_TRY(opdock_tensor_wrap(call->host, array, &wrapped, error));
    const OpdockStatus status =
        opdock_tensor_to_device(wrapped, OPDOCK_CPU, 0, array->stream, &call->held[i].copy, error);
    opdock_tensor_release(wrapped);
    OPDOCK_TRY(status);
    array->data = opdock_tensor_view(call->held[i].copy)->data;
    array->device_type = OPDOCK_CPU;
    array->device_id = 0;
    return OPDOCK_OK;
}

/* JAX may have no 64-bit type, so a key comes in two halves. */
static OpdockStatus read_key(const Call *call, uint32_t i, OpdockError *error) {
    OpdockArray *array = &call->arguments[i];
    if (array->dtype != OPDOCK_UINT32 || array->ndim != 1 || array->shape[0] != 2) {
        return malformed("a key must be two uint32", error);
    }
    array->dtype = OPDOCK_INT64;
    array->ndim = 0;
    return bring_to_cpu(call, i, error);
}

static OpdockStatus read_bytes(const Call *call, uint32_t i, OpdockError *error) {
    for (size_t k = 0; k < sizeof IN_BYTES / sizeof *IN_BYTES; k++) {
        if (IN_BYTES[k].kind == call->kinds[i]) {
            call->arguments[i].dtype = IN_BYTES[k].dtype;
            call->arguments[i].ndim--;
            return holds_bytes_of(call->frame->args.buffers[i], IN_BYTES[k].dtype)
                       ? OPDOCK_OK
                       : malformed("an argument lacks the bytes of its kind", error);
        }
    }
    return malformed("an argument is of an unknown kind", error);
}

static OpdockStatus read_argument(const Call *call, uint32_t i, OpdockError *error) {
    const XlaBuffer *buffer = call->frame->args.buffers[i];
    if (!dtype_of(buffer) || buffer->rank > FLAT_MAX_RANK) {
        return malformed("an argument has a dtype or a rank that opdock lacks", error);
    }
    if (flat_updates(call->flat, i)) {
        return malformed("it would write into an argument", error);
    }
    call->arguments[i] = (OpdockArray){.struct_size = sizeof(OpdockArray),
                                       .ndim = (int32_t)buffer->rank,
                                       .shape = buffer->dims,
                                       .data = buffer->data,
                                       .dtype = dtype_of(buffer),
                                       .device_type = call->place.device_type,
                                       .device_id = call->place.device_id,
                                       .stream = call->place.stream};
    OPDOCK_TRY(call->counts[i] < 0 ? OPDOCK_OK : trim(call, i, error));
    switch (call->kinds[i]) {
    case KIND_PLAIN:
        return OPDOCK_OK;
    case KIND_KEY:
        return read_key(call, i, error);
    case KIND_VARIABLE:
        return bring_to_cpu(call, i, error);
    case KIND_WIDENED:
        return widen(call, i, error);
    default:
        return read_bytes(call, i, error);
    }
}

/* ---- Results ------------------------------------------------------------------------------- */

/* Fills the rows that a result leaves with zeros, and stores how many it has. */
static OpdockStatus pad(const Call *call, int32_t number, const XlaBuffer *buffer, int64_t rows,
                        OpdockError *error) {
    int32_t *count = NULL;
    bool is_result = false;
    OPDOCK_TRY(find_count(call, number, &count, &is_result, error));
    if (rows > buffer->dims[0] || rows > INT32_MAX) {
        return FLAT_FAIL(error, OPDOCK_INVALID,
                         "a result needs a capacity of %" PRId64 ", but has capacity=%" PRId64,
                         rows, buffer->dims[0]);
    }
    const size_t row =
        product(buffer->dims + 1, buffer->rank - 1) * OPDOCK_DTYPE_BYTES(dtype_of(buffer));
    if (row && rows < buffer->dims[0]) {
        memset((char *)buffer->data + rows * row, 0, (buffer->dims[0] - rows) * row);
    }
    if (is_result) {
        *count = (int32_t)rows;
    }
    return OPDOCK_OK;
}

static OpdockStatus allocate(void *context, uint32_t index, const OpdockArray *outline, void **data,
                             OpdockError *error) {
    const Call *call = context;
    const XlaBuffer *buffer = call->frame->rets.buffers[index];
    const int32_t count = outline->ndim ? call->counts[call->num_arguments + index] : -1;
    const bool is_narrowed = outline->dtype == OPDOCK_INT64 && buffer->dtype == XLA_S32;
    bool fits = buffer->rank == outline->ndim
                    ? is_narrowed || dtype_of(buffer) == outline->dtype
                    : buffer->rank == outline->ndim + 1 && holds_bytes_of(buffer, outline->dtype);
    for (int32_t d = count >= 0; fits && d < outline->ndim; d++) {
        fits = buffer->dims[d] == outline->shape[d];
    }
    if (!fits) {
        const int32_t rank = buffer->rank > FLAT_MAX_RANK ? -1 : (int32_t)buffer->rank;
        return FLAT_FAIL(error, OPDOCK_INVALID, "result %u is %s, but was compiled as %s", index,
                         flat_type_text(outline->dtype, outline->ndim, outline->shape).text,
                         flat_type_text(dtype_of(buffer), rank, buffer->dims).text);
    }
    OPDOCK_TRY(count < 0 ? OPDOCK_OK : pad(call, count, buffer, outline->shape[0], error));
    *data = buffer->data;
    if (is_narrowed) {
        OpdockTensor **copy = &call->held[call->num_arguments + index].copy;
        OPDOCK_TRY(need_cpu(call, "an int64 result without jax_enable_x64", error));
        OPDOCK_TRY(opdock_tensor_empty(call->host, outline, copy, error));
        *data = opdock_tensor_view(*copy)->data;
    }
    return OPDOCK_OK;
}

static OpdockStatus narrow(const Call *call, uint32_t index, OpdockError *error) {
    const MXTensor *view = opdock_tensor_view(call->held[call->num_arguments + index].copy);
    const int64_t *from = view->data;
    int32_t *to = call->frame->rets.buffers[index]->data;
    for (size_t k = 0, size = product(view->shape, view->ndim); k < size; k++) {
        if (from[k] < INT32_MIN || from[k] > INT32_MAX) {
            return FLAT_FAIL(error, OPDOCK_INVALID,
                             "%s: a result has %" PRId64 ", which int32 cannot hold; "
                             "set jax_enable_x64",
                             flat_label(call->flat), from[k]);
        }
        to[k] = (int32_t)from[k];
    }
    return OPDOCK_OK;
}

/* ---- The call ------------------------------------------------------------------------------ */

static void *borrow_gpu(void *context, const OpdockArray *outline) {
    Call *call = context;
    const size_t items = product(outline->shape, outline->ndim);
    return scratch_take(call->frame, &call->scratch, items * OPDOCK_DTYPE_BYTES(outline->dtype));
}

static OpdockStatus run(Call *call, FlatCall *flat, OpdockError *error) {
    for (uint32_t i = 0; i < call->num_arguments; i++) {
        OPDOCK_TRY(read_argument(call, i, error));
    }
    const FlatRun request = {.arguments = call->arguments,
                             .num_arguments = call->num_arguments,
                             .allocate = allocate,
                             .borrow_gpu = borrow_gpu,
                             .context = call,
                             .stream = call->place.stream};
    OPDOCK_TRY(flat_run(flat, &request, error));
    for (uint32_t i = 0; i < call->num_results; i++) {
        OPDOCK_TRY(call->held[call->num_arguments + i].copy ? narrow(call, i, error) : OPDOCK_OK);
    }
    return OPDOCK_OK;
}

static OpdockStatus run_with_lists(Call call, FlatCall *flat, OpdockError *error) {
    const size_t count = (size_t)call.num_arguments + call.num_results;
    OpdockArray few_arguments[FEW];
    Held few_held[FEW];
    Held *many = count > FEW ? malloc(count * (sizeof(Held) + sizeof(OpdockArray))) : NULL;
    if (count > FEW && !many) {
        return flat_no_memory(error);
    }
    call.held = many ?: few_held;
    call.arguments = many ? (OpdockArray *)(void *)(many + count) : few_arguments;
    for (size_t i = 0; i < count; i++) {
        call.held[i].copy = NULL;
    }
    const OpdockStatus status = run(&call, flat, error);
    for (size_t i = 0; i < count; i++) {
        opdock_tensor_release(call.held[i].copy);
    }
    scratch_free(call.frame, call.scratch);
    free(many);
    return status;
}

static const void *attribute(const XlaAttrs *attrs, const char *name, int type) {
    const size_t length = strlen(name);
    for (int64_t i = 0; i < attrs->size; i++) {
        if (attrs->types[i] == type && attrs->names[i]->len == length &&
            memcmp(attrs->names[i]->ptr, name, length) == 0) {
            return attrs->attrs[i];
        }
    }
    return NULL;
}

static bool are_buffers(const XlaBuffers *list, size_t at_least) {
    bool all = (size_t)list->size >= at_least;
    for (int64_t i = 0; i < list->size; i++) {
        all &= list->types[i] == XLA_BUFFER;
    }
    return all;
}

OpdockStatus call_run(Flat *flat, const XlaFrame *frame, Place place, OpdockError *error) {
    const XlaString *complaint = attribute(&frame->attrs, "complaint", XLA_ATTR_STRING);
    if (complaint) {
        return place.device_type == OPDOCK_CPU && are_buffers(&frame->args, 1) &&
                       are_buffers(&frame->rets, 1)
                   ? complaint_run(complaint, frame->args.buffers[0], frame->rets.buffers[0], error)
                   : malformed("a complaint needs an argument and a result on the CPU", error);
    }
    const XlaString *name = attribute(&frame->attrs, "name", XLA_ATTR_STRING);
    const XlaString *kinds = attribute(&frame->attrs, "kinds", XLA_ATTR_STRING);
    const XlaArray *counts = attribute(&frame->attrs, "counts", XLA_ATTR_ARRAY);
    if (!name || !kinds || !counts || counts->dtype != XLA_S32) {
        return malformed("it needs the attributes name, kinds and counts", error);
    }
    FlatCall *opened = NULL;
    OPDOCK_TRY(flat_open(flat, name->ptr, name->len, &opened, error));
    const Call call = {.host = flat_host(flat),
                       .flat = opened,
                       .frame = frame,
                       .place = place,
                       .kinds = kinds->ptr,
                       .counts = counts->data,
                       .num_arguments = (uint32_t)kinds->len,
                       .num_results = flat_result_count(opened)};
    const bool is_whole = are_buffers(&frame->args, kinds->len) &&
                          are_buffers(&frame->rets, call.num_results) &&
                          counts->size == kinds->len + call.num_results;
    const OpdockStatus status = is_whole ? run_with_lists(call, opened, error)
                                         : malformed("it has too few arrays or counts", error);
    flat_close(opened);
    return status;
}
