/* The module, its host and its errors. */
#include "native.h"

OpdockHost *host;

static PyObject *error_type;
static PyObject *pending_warnings;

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
    PyObject *error = PyObject_CallFunction(error_type, "Ni", text(message), code);
    if (error) {
        PyErr_SetObject(error_type, error);
        Py_DECREF(error);
    }
    return NULL;
}

/* What a signal handler has raised during the call stands, even if a kernel failed meanwhile. */
void *raise_error(const OpdockError *error) {
    return PyErr_Occurred() ? NULL : raise_message(error->code, error->message);
}

/* Python issues the warning once the call is over, where a filter is free to raise. */
static void queue_warning(void *context, const char *message) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *warning = text(message);
    if (!warning || PyList_Append(pending_warnings, warning) < 0) {
        PyErr_WriteUnraisable(NULL);
    }
    Py_XDECREF(warning);
    PyGILState_Release(gil);
}

static PyObject *get_threads(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(opdock_host_threads(host));
}

static PyObject *set_threads(PyObject *module, PyObject *args) {
    int count;
    OpdockError error;
    if (!PyArg_ParseTuple(args, "i", &count)) {
        return NULL;
    }
    if (opdock_host_set_threads(host, count, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    return Py_NewRef(Py_None);
}

static PyObject *set_seed(PyObject *module, PyObject *args) {
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "K", &seed)) {
        return NULL;
    }
    opdock_host_set_seed(host, seed);
    return Py_NewRef(Py_None);
}

static PyObject *empty_cache(PyObject *module, PyObject *unused) {
    PyThreadState *thread = PyEval_SaveThread();
    opdock_host_empty_cache(host);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyMethodDef host_functions[] = {
    {"empty_cache", empty_cache, METH_NOARGS, NULL},
    {"get_threads", get_threads, METH_NOARGS, NULL},
    {"set_threads", set_threads, METH_VARARGS, NULL},
    {"set_seed", set_seed, METH_VARARGS, NULL},
    {0},
};

static bool create_host(void) {
    PyObject *errors = PyImport_ImportModule("opdock._errors");
    if (!errors) {
        return false;
    }
    error_type = PyObject_GetAttrString(errors, "Error");
    pending_warnings = error_type ? PyObject_GetAttrString(errors, "pending_warnings") : NULL;
    Py_DECREF(errors);
    if (!pending_warnings) {
        return false;
    }
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .log = queue_warning,
                                       .pool_idle_ms = 1000,
                                       .interrupted = signal_handler_raised};
    OpdockError error;
    return opdock_host_create(&options, &host, &error) == OPDOCK_OK || raise_error(&error);
}

static bool add_members(PyObject *module) {
    PyMethodDef *const tables[] = {host_functions,  plugin_functions, tensor_functions,
                                   torch_functions, call_functions,   shortcut_functions};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) {
            return false;
        }
    }
    return PyModule_AddStringConstant(module, "version", opdock_version()) == 0;
}

__attribute__((visibility("default"))) PyObject *PyInit__native(void);

PyObject *PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opdock._native",
                                     .m_size = -1};
    PyObject *module =
        import_numpy() && watch_signals() && create_host() ? PyModule_Create(&definition) : NULL;
    if (module && !add_members(module)) {
        Py_CLEAR(module);
    }
    return module;
}
