/* Where every call of an Operator starts: it sorts the arguments, finds the binding and takes the
 * steps of call.c.
 *
 * Two kinds of call go to Python before any kernel has run, and come back through forward(). One
 * has something odd to normalise or to refuse. In the other, the framework has work to do. */
#include "native.h"

/* ---- Bindings ------------------------------------------------------------------------------ */

typedef struct Attributes {
    uint32_t count;
    PyObject *names[OPDOCK_MAX_ARGS];
    PyObject *values[OPDOCK_MAX_ARGS];
} Attributes;

static bool add_attribute(Attributes *attributes, PyObject *name, PyObject *value) {
    if (attributes->count == OPDOCK_MAX_ARGS || !PyUnicode_CheckExact(name)) {
        return false;
    }
    attributes->names[attributes->count] = name;
    attributes->values[attributes->count++] = value;
    return true;
}

/* Whether two values are sure to bind alike. 1, 1.0 and True are equal but do not, and neither do
 * 0.0 and -0.0. This runs no Python code. */
static bool same_scalar(PyObject *a, PyObject *b) {
    if (Py_TYPE(a) != Py_TYPE(b)) {
        return false;
    }
    if (PyFloat_CheckExact(a)) {
        const double x = PyFloat_AsDouble(a);
        const double y = PyFloat_AsDouble(b);
        return x == y && signbit(x) == signbit(y);
    }
    if (a == Py_None || PyBool_Check(a) || PyLong_CheckExact(a) || PyUnicode_CheckExact(a)) {
        return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
    }
    return same_numpy_scalar(a, b);
}

static bool same_value(PyObject *a, PyObject *b) {
    const bool is_list = PyList_CheckExact(a);
    if (Py_TYPE(a) != Py_TYPE(b) || !(is_list || PyTuple_CheckExact(a))) {
        return same_scalar(a, b);
    }
    PyObject *(*item)(PyObject *, Py_ssize_t) = is_list ? PyList_GetItem : PyTuple_GetItem;
    bool same = Py_SIZE(a) == Py_SIZE(b);
    for (Py_ssize_t i = 0; same && i < Py_SIZE(a); i++) {
        same = same_scalar(item(a, i), item(b, i));
    }
    return same;
}

/* Lends the binding in this tuple that has these attributes, or gives NULL. */
static Binding *search(PyObject *bindings, const Attributes *attributes) {
    for (Py_ssize_t k = 0; k < Py_SIZE(bindings); k++) {
        Binding *binding = (Binding *)PyTuple_GetItem(bindings, k);
        bool same = PyDict_Size(binding->keywords) == attributes->count;
        for (uint32_t i = 0; same && i < attributes->count; i++) {
            PyObject *kept = PyDict_GetItem(binding->keywords, attributes->names[i]);
            same = kept && same_value(attributes->values[i], kept);
        }
        if (same) {
            return binding;
        }
    }
    return NULL;
}

static PyObject *find_binding(PyObject *self, PyObject *args) {
    PyObject *bindings;
    PyObject *keywords;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &bindings, &PyDict_Type, &keywords)) {
        return NULL;
    }
    Attributes attributes = {0};
    PyObject *name;
    PyObject *value;
    bool added = true;
    for (Py_ssize_t at = 0; added && PyDict_Next(keywords, &at, &name, &value);) {
        added = add_attribute(&attributes, name, value);
    }
    Binding *binding = added ? search(bindings, &attributes) : NULL;
    return Py_NewRef(binding ? (PyObject *)binding : Py_None);
}

/* ---- Arguments ----------------------------------------------------------------------------- */

/* In this section, false means that something is odd, with or without an exception. */

typedef struct Arguments {
    PyObject *operator;
    uint32_t count;
    uint32_t num_split; /* how many of `patterns` and `values` hold a reference */
    PyObject *out;
    PyObject *given[OPDOCK_MAX_ARGS];
    PyObject *patterns[OPDOCK_MAX_ARGS];
    PyObject *values[OPDOCK_MAX_ARGS];
    Attributes attributes;
} Arguments;

/* The operator's `_places` has the position of each input, and -1 for `out`. */
static bool sort_keywords(Arguments *arguments, PyObject *keywords) {
    const long by_position = arguments->count;
    PyObject *places = PyObject_GetAttr(arguments->operator, module.names._places);
    PyObject *name;
    PyObject *value;
    bool sorted = places != NULL;
    for (Py_ssize_t at = 0; sorted && PyDict_Next(keywords, &at, &name, &value);) {
        PyObject *place = PyDict_GetItem(places, name);
        const long position = place ? PyLong_AsLong(place) : 0;
        if (!place) {
            sorted = add_attribute(&arguments->attributes, name, value);
        } else if (position < 0) {
            arguments->out = value;
        } else {
            sorted = position >= by_position;
            while (arguments->count <= position) {
                arguments->given[arguments->count++] = Py_None;
            }
            arguments->given[position] = value;
        }
    }
    Py_XDECREF(places);
    return sorted;
}

static bool sort_arguments(Arguments *arguments, PyObject *inputs, PyObject *keywords) {
    for (; arguments->count < Py_SIZE(inputs); arguments->count++) {
        if (arguments->count == OPDOCK_MAX_ARGS) {
            return false;
        }
        arguments->given[arguments->count] = PyTuple_GetItem(inputs, arguments->count);
    }
    return (!PyDict_Size(keywords) || sort_keywords(arguments, keywords)) &&
           (arguments->out == Py_None || is_numpy(arguments->out));
}

/* A pattern whose entries were given in another order needs Python's check to serve as a graph. */
static bool has_one_order(PyObject *pattern) {
    PyObject *given =
        pattern == Py_None ? Py_NewRef(Py_None) : PyObject_GetAttr(pattern, module.names.given);
    Py_XDECREF(given);
    return given == Py_None;
}

/* The operator's `_frameworks` maps each type of array that Python has met to its framework, and
 * keeps that alive. */
static bool note_framework(Call *call, PyObject *operator, PyObject * values) {
    if (values == Py_None || is_numpy(values) || call->torch) {
        return true;
    }
    PyObject *frameworks = PyObject_GetAttr(operator, module.names._frameworks);
    call->framework = frameworks ? PyDict_GetItem(frameworks, (PyObject *)Py_TYPE(values)) : NULL;
    Py_XDECREF(frameworks);
    call->torch = call->framework ? find_torch(call->framework) : NULL;
    return call->torch != NULL;
}

static bool add_inputs(Call *call, Arguments *arguments) {
    bool added = arguments->count <= call->op->inputs_count;
    for (uint32_t i = 0; added && i < arguments->count; i++) {
        PyObject *object = arguments->given[i];
        const bool is_operand =
            !is_numpy(object) && PyObject_TypeCheck(object, module.operand_type);
        const bool as_graph = OPDOCK_AT(call->op, inputs, i)->flags & OPDOCK_ARG_GRAPH;
        PyObject *pattern =
            is_operand ? PyObject_GetAttr(object, module.names._pattern) : Py_NewRef(Py_None);
        PyObject *values = !is_operand ? Py_NewRef(object)
                           : pattern   ? PyObject_GetAttr(object, module.names._values)
                                       : NULL;
        arguments->patterns[i] = pattern;
        arguments->values[i] = values;
        arguments->num_split++;
        added =
            values && (!as_graph || has_one_order(pattern)) &&
            note_framework(call, arguments->operator, values) &&
            call_add_input(call, pattern, values) &&
            (!call->inputs[i] || opdock_tensor_view(call->inputs[i])->device_type == OPDOCK_CPU);
    }
    return added;
}

/* ---- The call ------------------------------------------------------------------------------ */

static bool mutates(const OpdockOpDef *op) {
    uint32_t flags = 0;
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        flags |= OPDOCK_AT(op, inputs, i)->flags;
    }
    return flags & OPDOCK_ARG_MUTATED;
}

static PyObject *tuple_of(PyObject *const *items, uint32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        set_item(&tuple, i, Py_NewRef(items[i]));
    }
    return tuple;
}

static PyObject *call_framework(const Call *call, const Arguments *arguments) {
    PyObject *patterns = tuple_of(arguments->patterns, arguments->count);
    PyObject *values = patterns ? tuple_of(arguments->values, arguments->count) : NULL;
    PyObject *results =
        values ? PyObject_CallMethodObjArgs(arguments->operator, module.names._call_framework,
                                            call->framework, call->binding, patterns, values, NULL)
               : NULL;
    Py_XDECREF(values);
    Py_XDECREF(patterns);
    return results;
}

/* Python packs the results, unless they are one dense array or none. */
static PyObject *results_of(const Call *call, const Arguments *arguments) {
    const uint32_t count = call->op->outputs_count;
    if (!count || arguments->out != Py_None) {
        return Py_NewRef(arguments->out);
    }
    const bool has_one_result =
        !(call->op->outputs->flags & OPDOCK_ARG_SAVED) &&
        (count == 1 || OPDOCK_AT(call->op, outputs, 1)->flags & OPDOCK_ARG_SAVED);
    if (has_one_result && opdock_tensor_view(call->outputs[0])->stype == OPDOCK_DENSE) {
        return call_values(call, 0);
    }
    PyObject *outcome = call_outcome(call, NULL, 0);
    PyObject *patterns = outcome ? tuple_of(arguments->patterns, arguments->count) : NULL;
    PyObject *results = patterns
                            ? PyObject_CallMethodObjArgs(arguments->operator, module.names._results,
                                                         call->binding, patterns, outcome, NULL)
                            : NULL;
    Py_XDECREF(patterns);
    Py_XDECREF(outcome);
    return results;
}

/* Gives false if something is odd. Otherwise it stores the results, or NULL with an exception. */
static bool call_plainly(Arguments *arguments, const Binding *binding, PyObject **results) {
    Call call;
    call_begin(&call, binding);
    const bool has_out = arguments->out != Py_None;
    const bool is_plain = !binding->allows_fallback && add_inputs(&call, arguments) &&
                          !(call.torch && (has_out || mutates(call.op))) &&
                          !(has_out && call.op->outputs_count != 1) &&
                          call_add_outputs(&call, &arguments->out, 1);
    if (is_plain && call.torch && (call.is_recorded || call.op->flags & OPDOCK_OP_RANDOM)) {
        *results = call_framework(&call, arguments);
    } else if (is_plain) {
        *results = call_run(&call) ? results_of(&call, arguments) : NULL;
    }
    call_end(&call);
    for (uint32_t i = 0; i < arguments->num_split; i++) {
        Py_XDECREF(arguments->patterns[i]);
        Py_XDECREF(arguments->values[i]);
    }
    return is_plain;
}

/* Takes an Operator, a tuple of inputs and a dict of keywords that no one else holds. */
static PyObject *call(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    PyObject *operator= args[0];
    PyObject *inputs = args[1];
    PyObject *keywords = args[2];
    Arguments arguments; /* Its arrays are too long to clear for every call. */
    arguments.operator= operator;
    arguments.count = arguments.num_split = arguments.attributes.count = 0;
    arguments.out = Py_None;
    PyObject *bindings = sort_arguments(&arguments, inputs, keywords)
                             ? PyObject_GetAttr(operator, module.names._bindings)
                             : NULL;
    const Binding *binding = bindings ? search(bindings, &arguments.attributes) : NULL;
    PyObject *results = NULL;
    const bool is_plain = binding && call_plainly(&arguments, binding, &results);
    Py_XDECREF(bindings);
    if (is_plain) {
        return results;
    }
    /* Python will meet the same error again, and say more about it, unless it came from elsewhere.
     */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
        return NULL;
    }
    PyErr_Clear();
    return PyObject_CallMethodObjArgs(operator, module.names._call_normalised, inputs, keywords,
                                      NULL);
}

PyMethodDef dispatch_functions[] = {
    {"find_binding", find_binding, METH_VARARGS, NULL},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {0},
};
