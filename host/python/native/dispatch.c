/* The common call, without a step in Python: a binding that the operator has used before, and
 * inputs by position that are plain arrays or prepared tensors on the CPU. If autograd follows one
 * of them, Python is told of the call once it has run.
 *
 * Anything else is left, before a kernel has run, to the general path in _operator.py, which also
 * words the error if there is one. */
#include "native.h"

/* Set once by with_shortcut(), and kept for good. */
static PyObject *tensor_class;
static PyObject *graph_class;
static PyObject *parts_name;
static PyObject *shortcuts_name;
static PyObject *out_name;

static PyObject *make_tensor; /* sparse_result() in _operator.py */
static PyObject *recorder;    /* record() in _autograd.py, once that is imported */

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

/* A new reference to the pair (capsule, Binding) that is filed under these keywords, or NULL. */
static PyObject *find_binding(PyObject *self, PyObject *keywords, PyObject *out) {
    PyObject *shortcuts = PyObject_GetAttr(self, shortcuts_name);
    PyObject *key = shortcuts ? make_key(keywords, out) : NULL;
    PyObject *pair = key ? PyDict_GetItemWithError(shortcuts, key) : NULL;
    Py_XINCREF(pair);
    Py_XDECREF(key);
    Py_XDECREF(shortcuts);
    return pair;
}

/* ---- Inputs -------------------------------------------------------------------------------- */

typedef struct Call {
    PyObject *binding; /* Python's Binding */
    const OpdockOpDef *op;
    OpdockInvocation invocation;
    bool holds_torch;
    bool recorded;
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    PyObject *values[OPDOCK_MAX_ARGS]; /* a reference to each input's dense values, or to None */
    OpdockTensor *outputs[OPDOCK_MAX_ARGS];
} Call;

/* These give NULL, perhaps with an exception, for an input that needs the general path. */

static OpdockTensor *wrap_dense(Call *call, PyObject *object) {
    if (is_numpy(object)) {
        return wrap_object(object, true);
    }
    call->holds_torch |= is_torch(object);
    return is_torch(object) ? wrap_torch(object, &call->recorded) : NULL;
}

static OpdockTensor *wrap_parts(Call *call, OpdockTensor *pattern, PyObject *values) {
    if (!pattern) {
        return wrap_dense(call, values);
    }
    if (values == Py_None) {
        return opdock_tensor_retain(pattern);
    }
    OpdockTensor *dense = wrap_dense(call, values);
    OpdockTensor *tensor;
    const bool made =
        dense && opdock_tensor_with_values(pattern, dense, &tensor, NULL) == OPDOCK_OK;
    opdock_tensor_release(dense);
    return made ? tensor : NULL;
}

static OpdockTensor *wrap_input(Call *call, uint32_t i, PyObject *object, PyObject **values) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (type != tensor_class && type != graph_class) {
        *values = Py_NewRef(object);
        return wrap_dense(call, object);
    }
    PyObject *parts = PyObject_CallMethodObjArgs(object, parts_name, NULL);
    OpdockTensor *pattern;
    PyObject *dense;
    int in_doubt;
    const bool parsed =
        parts &&
        PyArg_ParseTuple(parts, "O&Op", parse_optional_tensor, &pattern, &dense, &in_doubt) &&
        !(in_doubt && OPDOCK_AT(call->op, inputs, i)->flags & OPDOCK_ARG_GRAPH);
    *values = Py_NewRef(parsed ? dense : Py_None);
    OpdockTensor *tensor = parsed ? wrap_parts(call, pattern, dense) : NULL;
    Py_XDECREF(parts);
    return tensor;
}

/* Counts the inputs in the invocation as it stores them. */
static bool wrap_inputs(Call *call, PyObject *inputs) {
    const Py_ssize_t count = PyTuple_Size(inputs);
    if (count < 0 || count > call->op->inputs_count) {
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *object = PyTuple_GetItem(inputs, i);
        OpdockTensor *tensor = wrap_input(call, (uint32_t)i, object, &call->values[i]);
        call->inputs[call->invocation.num_inputs++] = tensor;
        if (tensor ? opdock_tensor_view(tensor)->device_type != OPDOCK_CPU : object != Py_None) {
            return false;
        }
    }
    return true;
}

/* ---- Results ------------------------------------------------------------------------------- */

/* The values of every output, as autograd returns them. */
static PyObject *record(const Call *call) {
    const uint32_t num_inputs = call->invocation.num_inputs;
    const uint32_t count = num_inputs + call->invocation.num_outputs;
    PyObject *values = PyTuple_New(count);
    for (uint32_t i = 0; values && i < count; i++) {
        set_item(&values, i,
                 i < num_inputs ? Py_NewRef(call->values[i])
                                : export_torch(call->outputs[i - num_inputs]));
    }
    return PyObject_CallFunction(recorder, "ONN", call->binding,
                                 values ? stand_ins(&call->invocation) : NULL, values);
}

/* `recorded` is what record() gave, or NULL. */
static PyObject *export_result(const Call *call, PyObject *recorded, uint32_t i) {
    OpdockTensor *tensor = call->outputs[i];
    PyObject *values = recorded            ? PySequence_GetItem(recorded, i)
                       : call->holds_torch ? export_torch(tensor)
                                           : export_numpy(tensor);
    if (!values || opdock_tensor_view(tensor)->stype == OPDOCK_DENSE) {
        return values;
    }
    return PyObject_CallFunction(make_tensor, "NN", tensor_capsule(opdock_tensor_retain(tensor)),
                                 values);
}

/* None, one result or a tuple. */
static PyObject *pack_results(const Call *call, PyObject *recorded) {
    uint32_t count = call->op->outputs_count;
    while (count && OPDOCK_AT(call->op, outputs, count - 1)->flags & OPDOCK_ARG_SAVED) {
        count--;
    }
    if (count < 2) {
        return count ? export_result(call, recorded, 0) : Py_NewRef(Py_None);
    }
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        set_item(&tuple, i, export_result(call, recorded, i));
    }
    return tuple;
}

static PyObject *export_results(const Call *call) {
    if (!call->recorded) {
        return pack_results(call, NULL);
    }
    PyObject *recorded = record(call);
    PyObject *results = recorded ? pack_results(call, recorded) : NULL;
    Py_XDECREF(recorded);
    return results;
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
static bool run(Call *call, OpdockBinding *binding, PyObject *out, PyObject **results) {
    const OpdockOpDef *op = call->op;
    OpdockTensor **outputs = call->outputs;
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        outputs[i] = NULL;
    }
    if ((call->holds_torch && concerns_torch(op)) || (call->recorded && (out || !recorder)) ||
        (out && (op->outputs_count != 1 || !(outputs[0] = wrap_object(out, true))))) {
        return false;
    }
    call->invocation.num_outputs = op->outputs_count;
    OpdockError error;
    if (run_forward(binding, &call->invocation, call->holds_torch, &error) == OPDOCK_OK) {
        *results = out ? Py_NewRef(out) : export_results(call);
    } else if (call->invocation.kernel) {
        raise_error(&error);
    }
    for (uint32_t i = 0; i < op->outputs_count; i++) {
        opdock_tensor_release(outputs[i]);
    }
    return call->invocation.kernel != NULL;
}

/* Whether the shortcut has settled the call, with *results or with an exception. */
static bool take_shortcut(PyObject *self, PyObject *inputs, PyObject *keywords,
                          PyObject **results) {
    PyObject *out = keywords ? PyDict_GetItem(keywords, out_name) : NULL;
    if (out && out != Py_None && !is_numpy(out)) {
        return false;
    }
    PyObject *pair = find_binding(self, keywords, out);
    OpdockBinding *binding =
        pair ? PyCapsule_GetPointer(PyTuple_GetItem(pair, 0), BINDING_CAPSULE) : NULL;
    Call call; /* its arrays are too long to clear */
    call.binding = binding ? PyTuple_GetItem(pair, 1) : NULL;
    call.op = binding ? opdock_binding_op(binding) : NULL;
    call.holds_torch = call.recorded = false;
    call.invocation = (OpdockInvocation){
        .struct_size = sizeof call.invocation, .inputs = call.inputs, .outputs = call.outputs};
    Py_XINCREF(out);
    const bool settled = binding && wrap_inputs(&call, inputs) &&
                         run(&call, binding, out == Py_None ? NULL : out, results);
    for (uint32_t i = 0; i < call.invocation.num_inputs; i++) {
        opdock_tensor_release(call.inputs[i]);
        Py_DECREF(call.values[i]);
    }
    Py_XDECREF(out);
    Py_XDECREF(pair);
    return settled || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception));
}

static PyObject *call_operator(PyObject *self, PyObject *inputs, PyObject *keywords) {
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
    if (!PyArg_ParseTuple(args, "OOO", &base, &tensor_class, &graph_class)) {
        return NULL;
    }
    Py_INCREF(args);
    parts_name = PyUnicode_InternFromString("_parts");
    shortcuts_name = PyUnicode_InternFromString("_shortcuts");
    out_name = PyUnicode_InternFromString("out");
    PyType_Slot slots[] = {{Py_tp_call, (void *)call_operator}, {0}};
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

/* These keep an earlier function, since another thread may be in it. */
static PyObject *use_tensor_maker(PyObject *module, PyObject *function) {
    make_tensor = Py_NewRef(function);
    return Py_NewRef(Py_None);
}

static PyObject *use_recorder(PyObject *module, PyObject *function) {
    recorder = Py_NewRef(function);
    return Py_NewRef(Py_None);
}

PyMethodDef shortcut_functions[] = {
    {"use_tensor_maker", use_tensor_maker, METH_O, NULL},
    {"use_recorder", use_recorder, METH_O, NULL},
    {"binding_key", binding_key, METH_O, NULL},
    {"with_shortcut", with_shortcut, METH_VARARGS, NULL},
    {0},
};
