/* Handle: a reference to one of the host's tensors, and the functions that make one. */
#include "native.h"

static void delete_handle(Handle *self) {
    opdock_tensor_release(self->tensor);
    Py_XDECREF(self->lent);
    PyObject_Free(self);
    Py_DECREF(module.handle_type);
}

static OpdockTensor *tensor_of(PyObject *self) {
    return ((Handle *)self)->tensor;
}

static const MXTensor *view_of(PyObject *self) {
    return opdock_tensor_view(tensor_of(self));
}

/* Where a function of the host puts a new tensor, or its failure. */
typedef struct Made {
    OpdockTensor *tensor;
    OpdockError error;
} Made;

static PyObject *handle_of(OpdockStatus status, const Made *made) {
    return status == OPDOCK_OK ? new_handle(made->tensor) : raise_error(&made->error);
}

/* ---- Making -------------------------------------------------------------------------------- */

void release_object(void *object) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(gil);
}

OpdockTensor *wrap_array(OpdockArray *array, PyObject *owner) {
    array->release = owner ? release_object : NULL;
    array->owner = owner;
    OpdockTensor *tensor;
    OpdockError error;
    if (opdock_tensor_wrap(module.host, array, &tensor, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    Py_XINCREF(owner);
    return tensor;
}

static bool describe_object(PyObject *object, OpdockArray *array, int64_t strides[FLAT_MAX_RANK]) {
    return PyCapsule_CheckExact(object) ? describe_dlpack(object, array, strides)
                                        : describe_numpy(object, array);
}

OpdockTensor *wrap_object(PyObject *object, bool transient) {
    OpdockArray array;
    int64_t strides[FLAT_MAX_RANK];
    return describe_object(object, &array, strides) ? wrap_array(&array, transient ? NULL : object)
                                                    : NULL;
}

/* A view does not show every stride, nor that an array is read-only. So a wrapped object is read
 * again. Every other tensor is compact. */
bool describe_handle(PyObject *object, OpdockArray *array, int64_t strides[FLAT_MAX_RANK]) {
    if (Py_TYPE(object) != module.handle_type || view_of(object)->stype != OPDOCK_DENSE) {
        return raise_message(OPDOCK_INVALID, "expected the Handle of a dense tensor");
    }
    const Handle *handle = (Handle *)object;
    const MXTensor *view = view_of(object);
    if (handle->source) {
        const bool described = describe_object(handle->source, array, strides);
        array->device_id = view->device_id;
        array->stream = handle->stream;
        return described;
    }
    *array = (OpdockArray){.struct_size = sizeof *array,
                           .ndim = view->ndim,
                           .shape = view->shape,
                           .data = view->data,
                           .dtype = view->dtype,
                           .device_type = view->device_type,
                           .device_id = view->device_id};
    return true;
}

static PyObject *wrap(PyObject *self, PyObject *args) {
    PyObject *object;
    unsigned long long number = 0;
    int gpu = -1;
    OpdockArray array;
    int64_t strides[FLAT_MAX_RANK];
    if (!PyArg_ParseTuple(args, "O|Ki", &object, &number, &gpu) ||
        !describe_object(object, &array, strides)) {
        return NULL;
    }
    array.stream = (void *)(uintptr_t)number;
    array.device_id = gpu < 0 ? array.device_id : gpu;
    OpdockTensor *tensor = wrap_array(&array, object);
    Handle *handle = tensor ? (Handle *)new_handle(tensor) : NULL;
    if (handle) {
        handle->stream = array.stream;
        handle->source = object;
    }
    return (PyObject *)handle;
}

/* Reads "cpu" or "cuda:N". */
static void parse_device(const char *name, OpdockDeviceType *type, int32_t *id) {
    const char *colon = strchr(name, ':');
    *type = colon ? OPDOCK_CUDA : OPDOCK_CPU;
    const long long number = colon ? strtoll(colon + 1, NULL, 10) : 0;
    *id = number > INT32_MAX ? INT32_MAX : (int32_t)number;
}

typedef struct Shape {
    int32_t ndim;
    int64_t sizes[OPDOCK_MAX_RANK];
} Shape;

static int parse_shape(PyObject *tuple, void *result) {
    Shape *shape = result;
    const Py_ssize_t ndim = PyTuple_Size(tuple);
    if (ndim > OPDOCK_MAX_RANK) {
        raise_message(OPDOCK_INVALID,
                      "a shape has at most " Py_STRINGIFY(OPDOCK_MAX_RANK) " dimensions");
    }
    for (Py_ssize_t d = 0; !PyErr_Occurred() && d < ndim; d++) {
        shape->sizes[d] = PyLong_AsLongLong(PyTuple_GetItem(tuple, d));
    }
    shape->ndim = (int32_t)ndim;
    return !PyErr_Occurred();
}

/* Reads None as an array with no data. */
static int parse_index_array(PyObject *object, void *array) {
    *(OpdockArray *)array = (OpdockArray){0};
    return object == Py_None || describe_numpy(object, array);
}

/* Python has checked that the index arrays are compact, of one dtype and of the right lengths. */
static PyObject *sparse(PyObject *self, PyObject *args) {
    const char *stype;
    Shape shape;
    OpdockArray indptr;
    OpdockArray indices;
    OpdockArray rows;
    OpdockTensor *values;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "sO&O&O&O&O&I", &stype, parse_shape, &shape, parse_index_array,
                          &indptr, parse_index_array, &rows, parse_index_array, &indices,
                          parse_tensor, &values, &flags)) {
        return NULL;
    }
    const OpdockEntries entries = {
        .struct_size = sizeof entries,
        .ndim = shape.ndim,
        .shape = shape.sizes,
        .stype = opdock_storage_named(stype),
        .index_dtype = indices.dtype,
        .count = indices.ndim ? indices.shape[0] : 0,
        .indptr = indptr.data,
        .indices = rows.data ? NULL : indices.data,
        .rows = rows.data,
        .columns = rows.data ? indices.data : NULL,
        .flags = flags,
    };
    Made made;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status =
        opdock_tensor_sparse(module.host, &entries, values, &made.tensor, &made.error);
    PyEval_RestoreThread(thread);
    return handle_of(status, &made);
}

static PyObject *outline(PyObject *self, PyObject *args) {
    const char *stype;
    Shape shape;
    const char *dtype;
    const char *device;
    long long nnz = OPDOCK_UNKNOWN;
    if (!PyArg_ParseTuple(args, "sO&ss|L", &stype, parse_shape, &shape, &dtype, &device, &nnz)) {
        return NULL;
    }
    MXTensor like = {
        .struct_size = sizeof like,
        .ndim = shape.ndim,
        .shape = shape.sizes,
        .stype = opdock_storage_named(stype),
        .dtype = opdock_dtype_named(dtype),
    };
    for (int32_t d = 1; nnz > 0 && like.stype == OPDOCK_ROW_SPARSE && d < like.ndim; d++) {
        if (like.shape[d] < 0 || __builtin_mul_overflow(nnz, like.shape[d], &nnz)) {
            nnz = OPDOCK_UNKNOWN;
        }
    }
    like.count = nnz;
    parse_device(device, &like.device_type, &like.device_id);
    Made made;
    return handle_of(opdock_tensor_outline(module.host, &like, &made.tensor, &made.error), &made);
}

PyMethodDef handle_functions[] = {
    {"wrap", wrap, METH_VARARGS, NULL},
    {"sparse", sparse, METH_VARARGS, NULL},
    {"outline", outline, METH_VARARGS, NULL},
    {0},
};

/* ---- Related tensors ----------------------------------------------------------------------- */

static PyObject *with_values(PyObject *self, PyObject *handle) {
    OpdockTensor *values;
    Made made;
    return parse_tensor(handle, &values)
               ? handle_of(
                     opdock_tensor_with_values(tensor_of(self), values, &made.tensor, &made.error),
                     &made)
               : NULL;
}

static PyObject *transposed(PyObject *self, PyObject *unused) {
    Made made;
    return handle_of(opdock_tensor_transposed(tensor_of(self), &made.tensor, &made.error), &made);
}

/* It copies on the default stream, which outlives every tensor. */
static PyObject *to_device(PyObject *self, PyObject *name) {
    const char *device;
    if (!PyArg_Parse(name, "s", &device)) {
        return NULL;
    }
    OpdockDeviceType type;
    int32_t id;
    parse_device(device, &type, &id);
    if (type == view_of(self)->device_type && id == view_of(self)->device_id) {
        return Py_NewRef(self);
    }
    Made made;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status =
        opdock_tensor_to_device(tensor_of(self), type, id, NULL, &made.tensor, &made.error);
    PyEval_RestoreThread(thread);
    return handle_of(status, &made);
}

static PyObject *to_dense(PyObject *self, PyObject *unused) {
    Made made;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status = opdock_tensor_to_dense(tensor_of(self), &made.tensor, &made.error);
    PyEval_RestoreThread(thread);
    return handle_of(status, &made);
}

/* ---- Reading ------------------------------------------------------------------------------- */

static PyObject *get_stype(PyObject *self, void *unused) {
    return text(opdock_storage_name(view_of(self)->stype));
}

static PyObject *get_dtype(PyObject *self, void *unused) {
    return text(opdock_dtype_name(view_of(self)->dtype));
}

static PyObject *get_shape(PyObject *self, void *unused) {
    const MXTensor *view = view_of(self);
    PyObject *shape = PyTuple_New(view->ndim);
    for (int32_t d = 0; shape && d < view->ndim; d++) {
        set_item(&shape, d, PyLong_FromLongLong(view->shape[d]));
    }
    return shape;
}

static PyObject *get_nnz(PyObject *self, void *unused) {
    const MXTensor *view = view_of(self);
    return PyLong_FromLongLong(view->sparse ? view->sparse->nnz : view->count);
}

static PyObject *get_device(PyObject *self, void *unused) {
    const MXTensor *view = view_of(self);
    return view->device_type == OPDOCK_CPU ? text("cpu")
                                           : PyUnicode_FromFormat("cuda:%d", view->device_id);
}

static PyObject *get_address(PyObject *self, void *unused) {
    return PyLong_FromVoidPtr(view_of(self)->data);
}

static PyObject *get_lent(PyObject *self, void *unused) {
    return Py_NewRef(((Handle *)self)->lent ?: Py_None);
}

static PyObject *shares_pattern(PyObject *self, PyObject *other) {
    const MXTensor *a = view_of(self);
    const MXTensor *b = Py_TYPE(other) == module.handle_type ? view_of(other) : NULL;
    return PyBool_FromLong(b && a->sparse && b->sparse && a->sparse->nnz && a->stype == b->stype &&
                           a->sparse->indices == b->sparse->indices &&
                           a->sparse->indptr == b->sparse->indptr);
}

static PyObject *get_is_graph(PyObject *self, void *unused) {
    return PyBool_FromLong(opdock_tensor_is_graph(tensor_of(self)));
}

/* Lends one of a pattern's arrays and stores its length. It gives NULL if there is no such array.
 */
static void *find_indices(const MXTensor *view, const char *name, int64_t *count) {
    const bool is_indptr = strcmp(name, "indptr") == 0;
    *count = is_indptr ? view->shape[view->stype == OPDOCK_CSC] + 1 : view->sparse->nnz;
    return is_indptr                      ? view->sparse->indptr
           : strcmp(name, "indices") == 0 ? view->sparse->indices
                                          : view->sparse->edge_ids;
}

static PyObject *index_array(PyObject *self, PyObject *argument) {
    const MXTensor *view = view_of(self);
    const char *name;
    if (!PyArg_Parse(argument, "s", &name)) {
        return NULL;
    }
    if (!view->sparse || view->device_type != OPDOCK_CPU) {
        return raise_message(OPDOCK_INVALID, "expected a sparse tensor on the CPU");
    }
    int64_t count;
    const void *items = find_indices(view, name, &count);
    if (!items && strcmp(name, "indices") != 0) {
        return Py_NewRef(Py_None);
    }
    return copy_to_numpy(items, count, view->sparse->index_dtype);
}

static void release_tensor(void *tensor) {
    opdock_tensor_release(tensor);
}

/* Makes a vector over memory of the tensor's pattern. It keeps the pattern, but not the values. */
static PyObject *share_indices(const Handle *handle, void *items, int64_t count) {
    const MXTensor *view = opdock_tensor_view(handle->tensor);
    OpdockTensor *outline;
    Made made;
    if (opdock_tensor_with_values(handle->tensor, NULL, &outline, &made.error) != OPDOCK_OK) {
        return raise_error(&made.error);
    }
    const OpdockArray array = {
        .struct_size = sizeof array,
        .ndim = 1,
        .shape = &count,
        .data = items,
        .dtype = view->sparse->index_dtype,
        .flags = OPDOCK_ARRAY_READ_ONLY,
        .device_type = view->device_type,
        .device_id = view->device_id,
        .release = release_tensor,
        .owner = outline,
    };
    const OpdockStatus status = opdock_tensor_wrap(module.host, &array, &made.tensor, &made.error);
    if (status != OPDOCK_OK) {
        opdock_tensor_release(outline);
    }
    return handle_of(status, &made);
}

static PyObject *index_view(PyObject *self, PyObject *argument) {
    const MXTensor *view = view_of(self);
    const char *name;
    if (!PyArg_Parse(argument, "s", &name)) {
        return NULL;
    }
    if (!view->sparse) {
        return raise_message(OPDOCK_INVALID, "expected a sparse tensor with a pattern");
    }
    int64_t count;
    void *items = find_indices(view, name, &count);
    if (!items && strcmp(name, "indices") != 0) {
        return Py_NewRef(Py_None);
    }
    if (view->sparse->flags & OPDOCK_PATTERN_PREPARED) {
        return share_indices((Handle *)self, items, count);
    }
    /* A pattern does not own borrowed arrays, and so cannot keep them alive. */
    PyObject *copy = copy_to_numpy(items, count, view->sparse->index_dtype);
    OpdockTensor *tensor = copy ? wrap_object(copy, false) : NULL;
    Py_XDECREF(copy);
    return tensor ? new_handle(tensor) : NULL;
}

enum { HASH_BLOCK = 64 };

/* Each pair of words is multiplied under keys that depend on its place, so that no product waits
 * for another, and values that swap places change the hash. */
static uint64_t hash_block(const char *block, uint64_t key) {
    uint64_t hash = 0;
#pragma GCC unroll 4
    for (uint64_t at = 0; at < HASH_BLOCK; at += 16) {
        uint64_t words[2];
        memcpy(words, block + at, sizeof words);
        const __uint128_t product =
            (__uint128_t)(words[0] ^ key) * (words[1] + key + at * 0xD6E8FEB86659FD93U);
        hash += (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash;
}

/* Python passes a compact table on the CPU, and a compact int64 vector of rows that it has. */
static PyObject *hash_rows(PyObject *self, PyObject *array) {
    OpdockArray rows;
    if (!describe_numpy(array, &rows)) {
        return NULL;
    }
    const MXTensor *table = view_of(self);
    const int64_t count = rows.shape[0];
    const int64_t bytes =
        count ? table->count / table->shape[0] * OPDOCK_DTYPE_BYTES(table->dtype) : 0;
    const int64_t *ids = rows.data;
    uint64_t total = 0;
    uint64_t key = 0;
    for (int64_t k = 0; k < count; k++) {
        const char *row = (const char *)table->data + ids[k] * bytes;
        const char *ahead = (const char *)table->data + ids[k + 8 < count ? k + 8 : k] * bytes;
        for (int64_t at = 0; at < bytes; at += HASH_BLOCK) {
            __builtin_prefetch(ahead + at);
            key += 0x9E3779B97F4A7C15U;
            if (bytes - at >= HASH_BLOCK) {
                total += hash_block(row + at, key);
            } else {
                char last[HASH_BLOCK] = {0};
                total += hash_block(memcpy(last, row + at, (size_t)(bytes - at)), key);
            }
        }
    }
    return PyLong_FromUnsignedLongLong(total);
}

static PyObject *to_numpy(PyObject *self, PyObject *unused) {
    return export_numpy(tensor_of(self));
}

/* The values are ready in the order of the stream that the consumer gave the call. */
static PyObject *to_dlpack(PyObject *self, PyObject *args, PyObject *keywords) {
    PyObject *version = keywords ? PyDict_GetItemString(keywords, "max_version") : NULL;
    return export_dlpack(tensor_of(self), version && version != Py_None);
}

static PyObject *dlpack_device(PyObject *self, PyObject *unused) {
    return Py_BuildValue("ii", view_of(self)->device_type, view_of(self)->device_id);
}

static PyGetSetDef properties[] = {
    {.name = "stype", .get = get_stype},
    {.name = "dtype", .get = get_dtype},
    {.name = "shape", .get = get_shape},
    {.name = "nnz", .get = get_nnz},
    {.name = "device", .get = get_device},
    {.name = "address", .get = get_address},
    {.name = "is_graph", .get = get_is_graph},
    {.name = "lent", .get = get_lent},
    {0},
};

static PyMethodDef methods[] = {
    {"with_values", with_values, METH_O, NULL},
    {"transposed", transposed, METH_NOARGS, NULL},
    {"to_device", to_device, METH_O, NULL},
    {"to_dense", to_dense, METH_NOARGS, NULL},
    {"shares_pattern", shares_pattern, METH_O, NULL},
    {"index_array", index_array, METH_O, NULL},
    {"index_view", index_view, METH_O, NULL},
    {"hash_rows", hash_rows, METH_O, NULL},
    {"to_numpy", to_numpy, METH_NOARGS, NULL},
    {"__dlpack__", (PyCFunction)(void (*)(void))to_dlpack, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", dlpack_device, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)delete_handle},
                              {Py_tp_getset, properties},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec handle_spec = {"opdock._native.Handle", sizeof(Handle), .slots = slots,
                           .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION};
