/* The common call, without a step in Python: a binding that the operator has used before, inputs by
 * position that are plain arrays or prepared tensors on the CPU, and no gradient to record.
 *
 * Anything else is left, before a kernel has run, to the general path in _operator.py, which also
 * words the error if there is one. */
#include "native.h"

/* Set once by with_shortcut(), and kept for good. */
static PyObject *tensor_class;
static PyObject *graph_class;
static PyObject *make_tensor;
static PyObject *parts_name;
static PyObject *shortcuts_name;
static PyObject *out_name;

/* ---- Keywords ------------------------------------------------------------------------------ */

/* Not one that might change or hold memory, nor the -0.0 that equals 0.0. */
static bool can_be_in_key(PyObject *value) {
    if (PyFloat_CheckExact(value)) {
        return PyFloat_AsDouble(value) != 0 || !signbit(PyFloat_AsDouble(value));
    }
    return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
           PyUnicode_CheckExact(value);
}

/* Names, values and types in one tuple, since 1, 1.0 and True are equal but bind differently; or
 * None. `out` is the value of that keyword, which is then left out, or NULL. */
static PyObject *make_key(PyObject *keywords, PyObject *out) {
    const Py_ssize_t count = keywords ? PyDict_Size(keywords) - (out != NULL) : 0;
    PyObject *key = count < 0 ? NULL : PyTuple_New(3 * count);
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t at = 0, i = 0; key && count && PyDict_Next(keywords, &at, &name, &value);) {
        const bool plain_name = PyUnicode_CheckExact(name);
        if (out && plain_name && PyUnicode_Compare(name, out_name) == 0) {
            continue;
        }
        if (!plain_name || !can_be_in_key(value)) {
            Py_DECREF(key);
            return Py_NewRef(Py_None);
        }
        PyTuple_SetItem(key, i++, Py_NewRef(name));
        PyTuple_SetItem(key, i++, Py_NewRef(value));
        PyTuple_SetItem(key, i++, Py_NewRef((PyObject *)Py_TYPE(value)));
    }
    return key;
}

static PyObject *binding_key(PyObject *module, PyObject *keywords) {
    return make_key(keywords, NULL);
}

/* A new reference to the capsule that the operator has filed under these keywords, or NULL. */
static PyObject *find_binding(PyObject *self, PyObject *keywords, PyObject *out) {
    PyObject *shortcuts = PyObject_GetAttr(self, shortcuts_name);
    PyObject *key = shortcuts ? make_key(keywords, out) : NULL;
    PyObject *capsule = key ? PyDict_GetItemWithError(shortcuts, key) : NULL;
    Py_XINCREF(capsule);
    Py_XDECREF(key);
    Py_XDECREF(shortcuts);
    return capsule;
}

/* ---- Inputs -------------------------------------------------------------------------------- */

/* These give NULL, perhaps with an exception, for an input that needs the general path. */

static OpdockTensor *wrap_dense(PyObject *object, bool transient, bool *holds_torch) {
    if (is_numpy(object)) {
        return wrap_object(object, transient);
    }
    *holds_torch |= is_torch(object);
    return is_torch(object) ? wrap_plain_torch(object) : NULL;
}

static OpdockTensor *wrap_prepared(PyObject *object, bool *holds_torch) {
    PyObject *parts = PyObject_CallMethodObjArgs(object, parts_name, NULL);
    OpdockTensor *pattern;
    PyObject *values;
    OpdockTensor *tensor = NULL;
    if (parts && PyArg_ParseTuple(parts, "O&O", parse_optional_tensor, &pattern, &values)) {
        if (!pattern) {
            tensor = wrap_dense(values, false, holds_torch);
        } else if (values == Py_None) {
            tensor = opdock_tensor_retain(pattern);
        } else {
            OpdockTensor *dense = wrap_dense(values, false, holds_torch);
            if (dense && opdock_tensor_with_values(pattern, dense, &tensor, NULL) != OPDOCK_OK) {
                tensor = NULL;
            }
            opdock_tensor_release(dense);
        }
    }
    Py_XDECREF(parts);
    return tensor;
}

/* Counts the inputs in `invocation` as it stores them in `tensors`. */
static bool wrap_inputs(PyObject *inputs, OpdockTensor **tensors, OpdockInvocation *invocation,
                        bool *holds_torch) {
    const Py_ssize_t count = PyTuple_Size(inputs);
    if (count < 0 || count > OPDOCK_MAX_ARGS) {
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *object = PyTuple_GetItem(inputs, i);
        PyObject *type = (PyObject *)Py_TYPE(object);
        OpdockTensor *tensor = type == tensor_class || type == graph_class
                                   ? wrap_prepared(object, holds_torch)
                                   : wrap_dense(object, true, holds_torch);
        tensors[invocation->num_inputs++] = tensor;
        if (tensor ? opdock_tensor_view(tensor)->device_type != OPDOCK_CPU : object != Py_None) {
            return false;
        }
    }
    return true;
}

/* ---- Results ------------------------------------------------------------------------------- */

static PyObject *export_result(OpdockTensor *tensor, bool as_torch) {
    if (opdock_tensor_view(tensor)->stype != OPDOCK_DENSE) {
        return PyObject_CallFunction(make_tensor, "NO",
                                     tensor_capsule(opdock_tensor_retain(tensor)),
                                     as_torch ? Py_True : Py_False);
    }
    return as_torch ? export_torch(tensor) : export_numpy(tensor);
}

/* None, one result or a tuple. */
static PyObject *export_results(const OpdockOpDef *op, OpdockTensor **outputs, bool as_torch) {
    uint32_t count = op->outputs_count;
    while (count && OPDOCK_AT(op, outputs, count - 1)->flags & OPDOCK_ARG_SAVED) {
        count--;
    }
    if (count < 2) {
        return count ? export_result(outputs[0], as_torch) : Py_NewRef(Py_None);
    }
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *result = export_result(outputs[i], as_torch);
        if (!result || PyTuple_SetItem(tuple, i, result) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

/* ---- The call ------------------------------------------------------------------------------ */

/* Under torch, a write bumps a version counter and a random key comes from its generator. */
static bool concerns_torch(const OpdockOpDef *op) {
    uint32_t flags = 0;
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        flags |= OPDOCK_AT(op, inputs, i)->flags;
    }
    return flags & OPDOCK_ARG_MUTATED || op->flags & OPDOCK_OP_RANDOM;
}

/* False if the call is left to the general path. `out` may be NULL. */
static bool run(OpdockBinding *binding, OpdockInvocation *invocation, PyObject *out, bool as_torch,
                PyObject **results) {
    const OpdockOpDef *op = opdock_binding_op(binding);
    OpdockTensor *outputs[OPDOCK_MAX_ARGS];
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        outputs[i] = NULL;
    }
    if ((as_torch && concerns_torch(op)) ||
        (out && (op->outputs_count != 1 || !(outputs[0] = wrap_object(out, true))))) {
        return false;
    }
    invocation->outputs = outputs;
    invocation->num_outputs = op->outputs_count;
    OpdockError error;
    if (run_forward(binding, invocation, as_torch, &error) == OPDOCK_OK) {
        *results = out ? Py_NewRef(out) : export_results(op, outputs, as_torch);
    } else if (invocation->kernel) {
        raise_error(&error);
    }
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        opdock_tensor_release(outputs[i]);
    }
    invocation->outputs = NULL;
    return invocation->kernel != NULL;
}

/* Whether the shortcut has settled the call, with *results or with an exception. */
static bool take_shortcut(PyObject *self, PyObject *inputs, PyObject *keywords,
                          PyObject **results) {
    PyObject *out = keywords ? PyDict_GetItem(keywords, out_name) : NULL;
    if (out && out != Py_None && !is_numpy(out)) {
        return false;
    }
    PyObject *capsule = find_binding(self, keywords, out);
    OpdockBinding *binding = capsule ? PyCapsule_GetPointer(capsule, BINDING_CAPSULE) : NULL;
    OpdockTensor *tensors[OPDOCK_MAX_ARGS];
    OpdockInvocation invocation = {.struct_size = sizeof invocation, .inputs = tensors};
    bool holds_torch = false;
    Py_XINCREF(out);
    const bool settled =
        binding && wrap_inputs(inputs, tensors, &invocation, &holds_torch) &&
        run(binding, &invocation, out == Py_None ? NULL : out, holds_torch, results);
    for (uint32_t i = 0; i < invocation.num_inputs; i++) {
        opdock_tensor_release(tensors[i]);
    }
    Py_XDECREF(out);
    Py_XDECREF(capsule);
    return settled || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception));
}

static PyObject *call(PyObject *self, PyObject *inputs, PyObject *keywords) {
    PyObject *results = NULL;
    if (take_shortcut(self, inputs, keywords, &results)) {
        return results;
    }
    PyErr_Clear();
    PyObject *general = PyObject_GetAttrString(self, "__call__");
    results = general ? PyObject_Call(general, inputs, keywords) : NULL;
    Py_XDECREF(general);
    return results;
}

/* Makes a subclass whose instances try the shortcut when called. Its attribute `__call__` stays the
 * base's Python method, for torch.compile to trace; so the entry that CPython makes for the C
 * function is taken out, in the one way that leaves the slot as it is. */
static PyObject *with_shortcut(PyObject *module, PyObject *args) {
    PyObject *base;
    if (!PyArg_ParseTuple(args, "OOOO", &base, &tensor_class, &graph_class, &make_tensor)) {
        return NULL;
    }
    Py_INCREF(args);
    parts_name = PyUnicode_InternFromString("_parts");
    shortcuts_name = PyUnicode_InternFromString("_shortcuts");
    out_name = PyUnicode_InternFromString("out");
    PyType_Slot slots[] = {{Py_tp_call, (void *)call}, {0}};
    PyType_Spec spec = {.name = "opdock.Operator", .flags = Py_TPFLAGS_DEFAULT, .slots = slots};
    PyObject *type = PyErr_Occurred() ? NULL : PyType_FromSpecWithBases(&spec, base);
    PyObject *members = type ? PyObject_GenericGetDict(type, NULL) : NULL;
    if (!members || PyDict_DelItemString(members, "__call__") < 0) {
        Py_CLEAR(type);
    } else {
        PyType_Modified((PyTypeObject *)type);
    }
    Py_XDECREF(members);
    return type;
}

PyMethodDef shortcut_functions[] = {
    {"binding_key", binding_key, METH_O, NULL},
    {"with_shortcut", with_shortcut, METH_VARARGS, NULL},
    {0},
};
