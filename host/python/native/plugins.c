/* Loading plugins, binding operators, and their descriptors as tuples. */
#include "native.h"

/* ---- Descriptors --------------------------------------------------------------------------- */

static PyObject *describe_list(const void *items, uint32_t count, uint32_t stride,
                               PyObject *(*describe)(const void *item)) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        set_item(&tuple, i, describe((const char *)items + (size_t)i * stride));
    }
    return tuple;
}

#define DESCRIBE_LIST(def, list, describe)                                                         \
    describe_list((def)->list, (def)->list##_count, (def)->list##_stride, describe)

static PyObject *describe_argument(const void *item) {
    const OpdockArgDef *arg = item;
    return Py_BuildValue("sIN", arg->name, arg->flags, text(arg->doc));
}

static PyObject *describe_attribute(const void *item) {
    const OpdockAttrDef *attr = item;
    return Py_BuildValue("sIINNNN", attr->name, attr->type, attr->flags, text(attr->default_value),
                         text(attr->choices), text(attr->range), text(attr->doc));
}

static PyObject *describe_kernel(const void *item) {
    const OpdockKernelDef *kernel = item;
    return Py_BuildValue("NNsN", text(kernel->signature), text(kernel->dtypes),
                         opdock_device_name(kernel->device_type),
                         PyBool_FromLong(kernel->backward != NULL));
}

static PyObject *describe_operator(const void *item) {
    const OpdockOpDef *op = item;
    return Py_BuildValue(
        "sNINNNNNN", op->name, text(op->doc), op->flags, PyBool_FromLong(op->createOpState != NULL),
        text(op->samples), DESCRIBE_LIST(op, inputs, describe_argument),
        DESCRIBE_LIST(op, outputs, describe_argument), DESCRIBE_LIST(op, attrs, describe_attribute),
        DESCRIBE_LIST(op, kernels, describe_kernel));
}

/* ---- Plugins ------------------------------------------------------------------------------- */

static void release_plugin(PyObject *capsule) {
    opdock_plugin_release(PyCapsule_GetPointer(capsule, PLUGIN_CAPSULE));
}

static PyObject *load(PyObject *module, PyObject *args) {
    const char *name_or_path;
    OpdockPlugin *plugin;
    OpdockError error;
    if (!PyArg_ParseTuple(args, "y", &name_or_path)) {
        return NULL;
    }
    if (opdock_plugin_load(host, name_or_path, &plugin, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    PyObject *capsule = PyCapsule_New(plugin, PLUGIN_CAPSULE, release_plugin);
    if (!capsule) {
        opdock_plugin_release(plugin);
        return NULL;
    }
    const OpdockPluginDef *def = opdock_plugin_def(plugin);
    return Py_BuildValue("NyNNNN", capsule, opdock_plugin_path(plugin), text(def->name),
                         text(def->version), text(def->doc),
                         DESCRIBE_LIST(def, ops, describe_operator));
}

static PyObject *check_operator_name(PyObject *module, PyObject *args) {
    PyObject *capsule;
    const char *name;
    if (!PyArg_ParseTuple(args, "Os", &capsule, &name)) {
        return NULL;
    }
    const OpdockPlugin *plugin = PyCapsule_GetPointer(capsule, PLUGIN_CAPSULE);
    if (!plugin) {
        return NULL;
    }
    const OpdockOpDef *op;
    OpdockError error;
    if (opdock_plugin_op(plugin, name, &op, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    return Py_NewRef(Py_None);
}

/* ---- Bindings ------------------------------------------------------------------------------ */

static void release_binding(PyObject *capsule) {
    opdock_binding_release(PyCapsule_GetPointer(capsule, BINDING_CAPSULE));
}

static OpdockBinding *bind_texts(OpdockPlugin *plugin, const char *name, PyObject *texts) {
    const Py_ssize_t count = PyTuple_Size(texts);
    const char **attrs = PyMem_New(const char *, count + 1);
    if (!attrs) {
        PyErr_NoMemory();
        return NULL;
    }
    bool parsed = true;
    for (Py_ssize_t i = 0; parsed && i < count; i++) {
        parsed = PyArg_Parse(PyTuple_GetItem(texts, i), "y", &attrs[i]);
    }
    OpdockBinding *binding = NULL;
    OpdockError error;
    if (parsed && opdock_bind(plugin, name, attrs, (size_t)count, &binding, &error) != OPDOCK_OK) {
        binding = raise_error(&error);
    }
    PyMem_Free(attrs);
    return binding;
}

static PyObject *bind(PyObject *module, PyObject *args) {
    PyObject *plugin_capsule;
    const char *name;
    PyObject *texts;
    if (!PyArg_ParseTuple(args, "OsO!", &plugin_capsule, &name, &PyTuple_Type, &texts)) {
        return NULL;
    }
    OpdockPlugin *plugin = PyCapsule_GetPointer(plugin_capsule, PLUGIN_CAPSULE);
    OpdockBinding *binding = plugin ? bind_texts(plugin, name, texts) : NULL;
    PyObject *capsule = binding ? PyCapsule_New(binding, BINDING_CAPSULE, release_binding) : NULL;
    if (!capsule) {
        opdock_binding_release(binding);
        return NULL;
    }
    const OpdockOpDef *op = opdock_binding_op(binding);
    return Py_BuildValue("NNN", capsule, DESCRIBE_LIST(op, inputs, describe_argument),
                         DESCRIBE_LIST(op, outputs, describe_argument));
}

PyMethodDef plugin_functions[] = {
    {"load", load, METH_VARARGS, NULL},
    {"check_operator_name", check_operator_name, METH_VARARGS, NULL},
    {"bind", bind, METH_VARARGS, NULL},
    {0},
};
