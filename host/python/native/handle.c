/* Making tensor handles, and reading them. */
#include "native.h"

/* ---- Capsules ------------------------------------------------------------------------------ */

static void release_tensor(PyObject *capsule) {
    opdock_tensor_release(PyCapsule_GetPointer(capsule, TENSOR_CAPSULE));
}

PyObject *tensor_capsule(OpdockTensor *tensor) {
    if (!tensor) {
        return Py_NewRef(Py_None);
    }
    PyObject *capsule = PyCapsule_New(tensor, TENSOR_CAPSULE, release_tensor);
    if (!capsule) {
        opdock_tensor_release(tensor);
    }
    return capsule;
}

int parse_tensor(PyObject *capsule, void *tensor) {
    return (*(OpdockTensor **)tensor = PyCapsule_GetPointer(capsule, TENSOR_CAPSULE)) != NULL;
}

int parse_optional_tensor(PyObject *capsule, void *tensor) {
    *(OpdockTensor **)tensor = NULL;
    return capsule == Py_None || parse_tensor(capsule, tensor);
}

/* ---- Making -------------------------------------------------------------------------------- */

static void release_object(void *object) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(gil);
}

static OpdockTensor *wrap_with_stream(PyObject *object, bool transient, void *stream) {
    OpdockArray array;
    int64_t strides[OPDOCK_MAX_RANK];
    if (!(PyCapsule_CheckExact(object) ? describe_dlpack(object, &array, strides)
                                       : describe_numpy(object, &array))) {
        return NULL;
    }
    array.release = transient ? NULL : release_object;
    array.owner = object;
    array.stream = stream;
    OpdockTensor *tensor;
    OpdockError error;
    if (opdock_tensor_wrap(host, &array, &tensor, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    if (!transient) {
        Py_INCREF(object);
    }
    return tensor;
}

OpdockTensor *wrap_object(PyObject *object, bool transient) {
    return wrap_with_stream(object, transient, NULL);
}

static PyObject *wrap_on_stream(PyObject *module, PyObject *args) {
    PyObject *capsule;
    unsigned long long stream;
    OpdockTensor *tensor = PyArg_ParseTuple(args, "OK", &capsule, &stream)
                               ? wrap_with_stream(capsule, false, (void *)(uintptr_t)stream)
                               : NULL;
    return tensor ? tensor_capsule(tensor) : NULL;
}

static PyObject *wrap(PyObject *module, PyObject *object) {
    OpdockTensor *tensor = wrap_object(object, false);
    return tensor ? tensor_capsule(tensor) : NULL;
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
static PyObject *sparse(PyObject *module, PyObject *args) {
    const char *stype;
    Shape shape;
    OpdockArray indptr;
    OpdockArray indices;
    OpdockArray rows;
    OpdockTensor *values;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "sO&O&O&O&O&I", &stype, parse_shape, &shape, parse_index_array,
                          &indptr, parse_index_array, &rows, parse_index_array, &indices,
                          parse_optional_tensor, &values, &flags)) {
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
    OpdockTensor *tensor;
    OpdockError error;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status = opdock_tensor_sparse(host, &entries, values, &tensor, &error);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

static PyObject *outline(PyObject *module, PyObject *args) {
    const char *stype;
    Shape shape;
    const char *dtype;
    MXTensor like = {.struct_size = sizeof like, .shape = shape.sizes, .count = OPDOCK_UNKNOWN};
    if (!PyArg_ParseTuple(args, "sO&s(ii)", &stype, parse_shape, &shape, &dtype, &like.device_type,
                          &like.device_id)) {
        return NULL;
    }
    like.ndim = shape.ndim;
    like.stype = opdock_storage_named(stype);
    like.dtype = opdock_dtype_named(dtype);
    OpdockTensor *tensor;
    OpdockError error;
    const OpdockStatus status = opdock_tensor_outline(host, &like, &tensor, &error);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

static PyObject *with_values(PyObject *module, PyObject *args) {
    OpdockTensor *like;
    OpdockTensor *values;
    if (!PyArg_ParseTuple(args, "O&O&", parse_tensor, &like, parse_optional_tensor, &values)) {
        return NULL;
    }
    if (values && opdock_tensor_view(like)->stype == OPDOCK_DENSE) {
        return tensor_capsule(opdock_tensor_retain(values));
    }
    OpdockTensor *tensor;
    OpdockError error;
    const OpdockStatus status = opdock_tensor_with_values(like, values, &tensor, &error);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

static PyObject *transposed(PyObject *module, PyObject *capsule) {
    OpdockTensor *matrix;
    if (!parse_tensor(capsule, &matrix)) {
        return NULL;
    }
    OpdockTensor *tensor;
    OpdockError error;
    const OpdockStatus status = opdock_tensor_transposed(matrix, &tensor, &error);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

/* On the default stream, which outlives every tensor. */
static PyObject *to_device(PyObject *module, PyObject *args) {
    OpdockTensor *source;
    OpdockDeviceType type;
    int32_t id;
    if (!PyArg_ParseTuple(args, "O&(ii)", parse_tensor, &source, &type, &id)) {
        return NULL;
    }
    OpdockTensor *tensor;
    OpdockError error;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status = opdock_tensor_to_device(source, type, id, NULL, &tensor, &error);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

/* ---- Reading ------------------------------------------------------------------------------- */

int32_t values_shape(const MXTensor *view, int64_t shape[OPDOCK_MAX_RANK]) {
    for (int32_t d = 0; d < view->ndim; d++) {
        shape[d] = view->shape[d];
    }
    if (view->stype == OPDOCK_DENSE) {
        return view->ndim;
    }
    shape[0] = view->sparse ? view->sparse->nnz : OPDOCK_UNKNOWN;
    return view->stype == OPDOCK_ROW_SPARSE ? view->ndim : 1;
}

static PyObject *describe(PyObject *module, PyObject *capsule) {
    OpdockTensor *tensor;
    if (!parse_tensor(capsule, &tensor)) {
        return NULL;
    }
    const MXTensor *view = opdock_tensor_view(tensor);
    PyObject *shape = PyTuple_New(view->ndim);
    for (int32_t d = 0; shape && d < view->ndim; d++) {
        set_item(&shape, d, PyLong_FromLongLong(view->shape[d]));
    }
    return Py_BuildValue("sNsL(ii)N", opdock_storage_name(view->stype), shape,
                         opdock_dtype_name(view->dtype),
                         (long long)(view->sparse ? view->sparse->nnz : view->count),
                         view->device_type, view->device_id, PyLong_FromVoidPtr(view->data));
}

static PyObject *copy_index_array(PyObject *module, PyObject *args) {
    OpdockTensor *tensor;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", parse_tensor, &tensor, &name)) {
        return NULL;
    }
    const MXTensor *view = opdock_tensor_view(tensor);
    const MXSparse *pattern = view->sparse;
    if (!pattern || view->device_type != OPDOCK_CPU) {
        return raise_message(OPDOCK_INVALID, "expected a sparse tensor on the CPU");
    }
    const bool is_indptr = strcmp(name, "indptr") == 0;
    const void *items = is_indptr                      ? pattern->indptr
                        : strcmp(name, "indices") == 0 ? pattern->indices
                                                       : pattern->edge_ids;
    const int64_t count = is_indptr ? view->shape[view->stype == OPDOCK_CSC] + 1 : pattern->nnz;
    if (!items && count) {
        return Py_NewRef(Py_None);
    }
    return copy_to_numpy(items, count, pattern->index_dtype);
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
static PyObject *hash_rows(PyObject *module, PyObject *args) {
    OpdockTensor *tensor;
    OpdockArray rows;
    if (!PyArg_ParseTuple(args, "O&O&", parse_tensor, &tensor, parse_index_array, &rows)) {
        return NULL;
    }
    const MXTensor *table = opdock_tensor_view(tensor);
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

static PyObject *to_numpy(PyObject *module, PyObject *capsule) {
    OpdockTensor *tensor;
    return parse_tensor(capsule, &tensor) ? export_numpy(tensor) : NULL;
}

static PyObject *to_torch(PyObject *module, PyObject *capsule) {
    OpdockTensor *tensor;
    return parse_tensor(capsule, &tensor) ? export_torch(tensor) : NULL;
}

static PyObject *to_dlpack(PyObject *module, PyObject *capsule) {
    OpdockTensor *tensor;
    return parse_tensor(capsule, &tensor) ? export_dlpack(tensor) : NULL;
}

static PyObject *to_dense(PyObject *module, PyObject *capsule) {
    OpdockTensor *source;
    if (!parse_tensor(capsule, &source)) {
        return NULL;
    }
    OpdockTensor *tensor;
    OpdockError error;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status = opdock_tensor_to_dense(source, &tensor, &error);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? tensor_capsule(tensor) : raise_error(&error);
}

PyMethodDef tensor_functions[] = {
    {"wrap", wrap, METH_O, NULL},
    {"wrap_on_stream", wrap_on_stream, METH_VARARGS, NULL},
    {"to_device", to_device, METH_VARARGS, NULL},
    {"sparse", sparse, METH_VARARGS, NULL},
    {"outline", outline, METH_VARARGS, NULL},
    {"with_values", with_values, METH_VARARGS, NULL},
    {"transposed", transposed, METH_O, NULL},
    {"describe", describe, METH_O, NULL},
    {"copy_index_array", copy_index_array, METH_VARARGS, NULL},
    {"hash_rows", hash_rows, METH_VARARGS, NULL},
    {"to_numpy", to_numpy, METH_O, NULL},
    {"to_torch", to_torch, METH_O, NULL},
    {"to_dlpack", to_dlpack, METH_O, NULL},
    {"to_dense", to_dense, METH_O, NULL},
    {0},
};
