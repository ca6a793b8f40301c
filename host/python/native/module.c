/* The module, its host and its constants. */
#include "native.h"

/* Python issues the warning once the call is over, where a filter is free to raise. */
static void note_warning(void *context, const char *message) {
    const Callback callback = callback_begin();
    PyObject *noted = PyObject_CallFunction(module.note_warning, "N", text(message));
    if (!noted) {
        PyErr_WriteUnraisable(NULL);
    }
    Py_XDECREF(noted);
    callback_end(&callback);
}

static void reclaim_gpu(void *context, int32_t device_id) {
    const Callback callback = callback_begin();
    PyObject *done = module.reclaim ? PyObject_CallFunction(module.reclaim, "i", device_id) : NULL;
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(module.reclaim);
    }
    Py_XDECREF(done);
    callback_end(&callback);
}

static PyObject *set_reclaim(PyObject *self, PyObject *function) {
    module.reclaim = Py_NewRef(function);
    return Py_NewRef(Py_None);
}

static PyObject *create_host(PyObject *self, PyObject *args) {
    if (!PyArg_ParseTuple(args, "OO", &module.error_type, &module.note_warning)) {
        return NULL;
    }
    Py_INCREF(args);
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .log = note_warning,
                                       .pool_idle_ms = 1000,
                                       .interrupted = signal_handler_raised,
                                       .reclaim_gpu = reclaim_gpu};
    OpdockError error;
    if (opdock_host_create(&options, &module.host, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    return create_flat() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_threads(PyObject *self, PyObject *unused) {
    return PyLong_FromLong(opdock_host_threads(module.host));
}

static PyObject *set_threads(PyObject *self, PyObject *args) {
    int count;
    OpdockError error;
    if (!PyArg_ParseTuple(args, "i", &count)) {
        return NULL;
    }
    if (opdock_host_set_threads(module.host, count, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    return Py_NewRef(Py_None);
}

static PyObject *set_seed(PyObject *self, PyObject *args) {
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "K", &seed)) {
        return NULL;
    }
    opdock_host_set_seed(module.host, seed);
    return Py_NewRef(Py_None);
}

static PyObject *empty_cache(PyObject *self, PyObject *unused) {
    PyThreadState *thread = PyEval_SaveThread();
    forget_patterns();
    opdock_host_empty_cache(module.host);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyMethodDef host_functions[] = {
    {"empty_cache", empty_cache, METH_NOARGS, NULL},
    {"numpy_bfloat16", numpy_bfloat16, METH_NOARGS, NULL},
    {"create_host", create_host, METH_VARARGS, NULL},
    {"set_reclaim", set_reclaim, METH_O, NULL},
    {"get_threads", get_threads, METH_NOARGS, NULL},
    {"set_threads", set_threads, METH_VARARGS, NULL},
    {"set_seed", set_seed, METH_VARARGS, NULL},
    {0},
};

#define CONSTANT(name)                                                                             \
    { #name, OPDOCK_##name }

static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(FAILED),
    CONSTANT(INVALID),
    CONSTANT(UNSUPPORTED),
    CONSTANT(NOT_FOUND),
    CONSTANT(BAD_PLUGIN),
    CONSTANT(UNKNOWN),
    CONSTANT(LOAD_ISOLATED),
    CONSTANT(LOAD_IN_PROCESS),
    CONSTANT(ARG_DIFFERENTIABLE),
    CONSTANT(ARG_OPTIONAL),
    CONSTANT(ARG_MUTATED),
    CONSTANT(ARG_GRAPH),
    CONSTANT(ARG_ROW_SPARSE_GRAD),
    CONSTANT(ARG_SAVED),
    CONSTANT(ARG_UNREAD),
    CONSTANT(OP_RANDOM),
    CONSTANT(OP_TEXT_ATTRS),
    CONSTANT(OP_ZERO_IS_ABSENT),
    CONSTANT(ATTR_BOOL),
    CONSTANT(ATTR_INT),
    CONSTANT(ATTR_FLOAT),
    CONSTANT(ATTR_CHOICE),
    CONSTANT(ATTR_STRING),
    CONSTANT(ATTR_INT_LIST),
    CONSTANT(ATTR_OPTIONAL),
    CONSTANT(ENTRIES_BORROW),
    CONSTANT(ENTRIES_GRAPH),
    CONSTANT(ENTRIES_IN_ORDER),
    CONSTANT(ENTRIES_VOLATILE),
    CONSTANT(GRAD_NONE),
    CONSTANT(GRAD_LIKE_INPUT),
    CONSTANT(GRAD_ROW_SPARSE),
    CONSTANT(HINT_ELEMENTWISE),
    CONSTANT(HINT_PIECEWISE_LINEAR),
    CONSTANT(HINT_IGNORES_KEY),
    CONSTANT(INPUT),
    CONSTANT(OUTPUT),
    CONSTANT(STEP_NUMBER),
    CONSTANT(STEP_INPUT),
    CONSTANT(STEP_INPUT_NNZ),
    CONSTANT(STEP_ATTR),
    CONSTANT(STEP_ADD),
    CONSTANT(STEP_SUB),
    CONSTANT(STEP_MUL),
    CONSTANT(STEP_DIV),
    CONSTANT(STEP_MOD),
    CONSTANT(STEP_MIN),
    CONSTANT(STEP_MAX),
    CONSTANT(STEP_BROADCAST),
    CONSTANT(STEP_UNKNOWN),
    CONSTANT(STEP_EQUAL),
    CONSTANT(STEP_AT_MOST),
    CONSTANT(STEP_CHOSEN_BY),
    CONSTANT(STEP_OUTPUT),
    CONSTANT(STEP_OUTPUT_NNZ),
    CONSTANT(STEP_OUTPUT_PATTERN),
    CONSTANT(STEP_BATCH),
};

static bool add_type(PyObject *self, PyTypeObject **slot, void *type) {
    *slot = type;
    return type && PyModule_AddType(self, type) == 0;
}

static bool add_members(PyObject *self) {
    PyMethodDef *const tables[] = {host_functions,   plugin_functions, handle_functions,
                                   torch_functions,  call_functions,   dispatch_functions,
                                   object_functions, flat_functions,   frozen_functions,
                                   edge_functions,   blas_functions};
    bool added = PyModule_AddStringConstant(self, "version", opdock_version()) == 0;
    for (size_t i = 0; added && i < sizeof tables / sizeof tables[0]; i++) {
        added = PyModule_AddFunctions(self, tables[i]) == 0;
    }
    for (size_t i = 0; added && i < sizeof constants / sizeof constants[0]; i++) {
        added = PyModule_AddIntConstant(self, constants[i].name, constants[i].value) == 0;
    }
#define INTERN_NAME(name) module.names.name = PyUnicode_InternFromString(#name);
    FOR_EACH_NAME(INTERN_NAME)
    module.frozen = PyDict_New();
    module.compressed_types = PyDict_New();
    return !PyErr_Occurred() && PyModule_AddObjectRef(self, "frozen", module.frozen) == 0 &&
           PyModule_AddObjectRef(self, "compressed_types", module.compressed_types) == 0 &&
           add_type(self, &module.handle_type, PyType_FromSpec(&handle_spec)) &&
           add_type(self, &module.binding_type, PyType_FromSpec(&binding_spec)) &&
           add_type(self, &module.indexed_type, PyType_FromSpec(&indexed_spec)) &&
           add_type(self, &module.operand_type, PyType_FromSpec(&operand_spec)) &&
           add_type(self, &module.operator_type, PyType_FromSpec(&operator_spec)) &&
           add_type(self, &module.outcome_type, PyStructSequence_NewType(&outcome_description));
}

__attribute__((visibility("default"))) PyObject *PyInit__native(void);

PyObject *PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opdock._native",
                                     .m_size = -1};
    PyObject *self = import_numpy() && watch_signals() ? PyModule_Create(&definition) : NULL;
    if (self && !add_members(self)) {
        Py_CLEAR(self);
    }
    return self;
}
