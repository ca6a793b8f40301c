/* What every file of the extension uses: its state, errors, and references to tensors. */
#include "native.h"

Module module;

void set_item(PyObject **tuple, Py_ssize_t i, PyObject *item) {
    if (!item || PyTuple_SetItem(*tuple, i, item) < 0) {
        Py_CLEAR(*tuple);
    }
}

PyObject *text(const char *string) {
    return string ? PyUnicode_DecodeUTF8(string, (Py_ssize_t)strlen(string), "replace")
                  : Py_NewRef(Py_None);
}

void *raise_message(OpdockStatus code, const char *message) {
    PyObject *error = PyObject_CallFunction(module.error_type, "Ni", text(message), code);
    if (error) {
        PyErr_SetObject(module.error_type, error);
        Py_DECREF(error);
    }
    return NULL;
}

/* What a signal handler has raised during the call stands, even if a kernel failed meanwhile. */
void *raise_error(const OpdockError *error) {
    return PyErr_Occurred() ? NULL : raise_message(error->code, error->message);
}

PyObject *new_handle(OpdockTensor *tensor) {
    if (!tensor) {
        return Py_NewRef(Py_None);
    }
    Handle *handle = PyObject_New(Handle, module.handle_type);
    if (!handle) {
        opdock_tensor_release(tensor);
        return NULL;
    }
    handle->tensor = tensor;
    handle->stream = NULL;
    return &handle->ob_base;
}

int parse_tensor(PyObject *handle, void *tensor) {
    const bool is_handle = Py_TYPE(handle) == module.handle_type;
    *(OpdockTensor **)tensor = is_handle ? ((Handle *)handle)->tensor : NULL;
    return is_handle || handle == Py_None || raise_message(OPDOCK_INVALID, "expected a Handle");
}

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
