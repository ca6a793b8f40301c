/* The steps of a call, and the functions through which Python takes them with normalised inputs.
 * Python passes tuples, which cannot change and so keep their items while the GIL is released. */
#include "native.h"

#include "libtorch/executor.h"

void call_begin(Call *call, const Binding *binding) {
    /* The arrays are too long to clear for every call. */
    memset(call, 0, offsetof(Call, inputs));
    call->binding = binding;
    call->op = opdock_binding_op(binding->binding);
    call->invocation.struct_size = sizeof call->invocation;
    call->invocation.flags = binding->allows_fallback ? OPDOCK_ALLOW_FALLBACK : 0;
    call->invocation.inputs = call->inputs;
    call->invocation.outputs = call->outputs;
    call->invocation.context = &call->caller;
}

static void release_all(OpdockTensor **tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        opdock_tensor_release(tensors[i]);
    }
}

void call_end(Call *call) {
    release_all(call->inputs, call->invocation.num_inputs);
    release_all(call->outputs, call->invocation.num_outputs);
    caller_end(&call->caller);
}

/* ---- Arguments ----------------------------------------------------------------------------- */

/* Takes over the tensor, which may be NULL, and gives it back if its stream suits the call. */
static OpdockTensor *on_stream(Call *call, OpdockTensor *tensor, void *stream) {
    const MXTensor *view = tensor ? opdock_tensor_view(tensor) : NULL;
    if (view && view->device_type != OPDOCK_CPU &&
        !caller_use_stream(&call->caller, view->device_id, stream)) {
        opdock_tensor_release(tensor);
        return NULL;
    }
    return tensor;
}

static OpdockTensor *wrap_through_framework(Call *call, PyObject *values) {
    PyObject *handle =
        PyObject_CallMethodObjArgs(call->caller.framework, module.names.wrap, values, NULL);
    OpdockTensor *tensor = NULL;
    if (handle && parse_tensor(handle, &tensor) && tensor) {
        tensor = on_stream(call, opdock_tensor_retain(tensor), ((Handle *)handle)->stream);
    }
    Py_XDECREF(handle);
    return tensor;
}

static OpdockTensor *wrap_values(Call *call, PyObject *values) {
    if (is_numpy(values)) {
        return wrap_object(values, true);
    }
    const Torch *torch = call->caller.torch;
    if (torch && !call->is_traced) {
        void *stream = NULL;
        OpdockTensor *tensor =
            wrap_torch(torch, values, call->is_normalised ? NULL : &call->is_recorded, &stream);
        if (tensor || !call->is_normalised) {
            return on_stream(call, tensor, stream);
        }
        PyErr_Clear();
    }
    return call->caller.framework ? wrap_through_framework(call, values) : NULL;
}

/* Lends the tensor of a Handle, or of a Pattern, which keeps its handle for as long as it lives. */
static bool parse_pattern(PyObject *pattern, OpdockTensor **outline) {
    if (pattern == Py_None || Py_TYPE(pattern) == module.handle_type) {
        return parse_tensor(pattern, outline);
    }
    PyObject *handle = PyObject_GetAttr(pattern, module.names.handle);
    const bool parsed = handle && parse_tensor(handle, outline);
    Py_XDECREF(handle);
    return parsed;
}

/* Stores a new reference, or NULL for an absent argument. */
static bool join(Call *call, PyObject *pattern, PyObject *values, OpdockTensor **tensor) {
    OpdockTensor *outline;
    *tensor = NULL;
    if (!parse_pattern(pattern, &outline)) {
        return false;
    }
    if (values == Py_None) {
        *tensor = outline ? opdock_tensor_retain(outline) : NULL;
        return true;
    }
    OpdockTensor *dense = wrap_values(call, values);
    if (!dense || !outline || opdock_tensor_view(outline)->stype == OPDOCK_DENSE) {
        *tensor = dense;
        return dense != NULL;
    }
    OpdockError error;
    const OpdockStatus status = opdock_tensor_with_values(outline, dense, tensor, &error);
    opdock_tensor_release(dense);
    return status == OPDOCK_OK || raise_error(&error);
}

/* Adds the argument's name to the opdock.Error that is set, and gives false. */
static bool name_argument(const Call *call, const OpdockArgDef *argument) {
    if (call->is_normalised && PyErr_ExceptionMatches(module.error_type)) {
        PyObject *type;
        PyObject *error;
        PyObject *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        PyObject *named =
            PyObject_CallMethod((PyObject *)call->binding, "error_in", "sN", argument->name, error);
        if (named) {
            PyErr_Restore(type, named, traceback);
        } else {
            Py_DECREF(type);
            Py_XDECREF(traceback);
        }
    }
    return false;
}

bool call_add_input(Call *call, PyObject *pattern, PyObject *values) {
    const uint32_t i = call->invocation.num_inputs;
    if (i == call->op->inputs_count) {
        return raise_message(OPDOCK_INVALID, "there are too many inputs");
    }
    call->invocation.num_inputs++;
    return join(call, pattern, values, &call->inputs[i]) ||
           name_argument(call, OPDOCK_AT(call->op, inputs, i));
}

static bool add_output(Call *call, PyObject *outline, PyObject *values) {
    const uint32_t i = call->invocation.num_outputs++;
    return join(call, outline, values, &call->outputs[i]) ||
           name_argument(call, OPDOCK_AT(call->op, outputs, i));
}

bool call_add_outputs(Call *call, PyObject *const *targets, uint32_t count) {
    bool added = true;
    for (uint32_t i = 0; added && i < call->op->outputs_count; i++) {
        added = add_output(call, Py_None, i < count ? targets[i] : Py_None);
    }
    return added;
}

/* ---- Running, and the results -------------------------------------------------------------- */

int32_t call_gpu(const Call *call) {
    int32_t gpu = -1;
    for (uint32_t i = 0; i < call->invocation.num_inputs; i++) {
        const MXTensor *view = call->inputs[i] ? opdock_tensor_view(call->inputs[i]) : NULL;
        if (view && (view->device_type == OPDOCK_CPU || (gpu >= 0 && gpu != view->device_id))) {
            return -1;
        }
        gpu = view ? view->device_id : gpu;
    }
    return gpu;
}

/* Runs backward if there are `gradients`, and otherwise forward. */
static bool run(Call *call, const OpdockGradients *gradients) {
    OpdockBinding *binding = call->binding->binding;
    prefer_frozen(call->inputs, call->invocation.num_inputs);
    const int32_t gpu = call->caller.framework ? call_gpu(call) : -1;
    if (gpu >= 0) {
        if (!caller_enter_gpu(&call->caller, gpu)) {
            return false;
        }
        call->invocation.stream = call->caller.stream;
        call->invocation.borrow_gpu = borrow_from_framework;
    }
    OpdockExecutor executor;
    call->invocation.executor =
        call->caller.torch ? torch_executor(module.host, &executor) : blas_executor(&executor);
    OpdockError error;
    PyThreadState *thread = work_begin();
    OpdockStatus status = gradients ? opdock_backward(binding, &call->invocation, gradients, &error)
                                    : opdock_forward(binding, &call->invocation, &error);
    status = caller_finish(&call->caller, status, &error);
    work_end(thread);
    call->invocation.executor = NULL;
    return status == OPDOCK_OK || raise_error(&error);
}

bool call_run(Call *call) {
    return run(call, NULL);
}

static PyObject *outline_of(const OpdockTensor *tensor) {
    OpdockTensor *outline = NULL;
    OpdockError error;
    return tensor && opdock_tensor_with_values(tensor, NULL, &outline, &error) != OPDOCK_OK
               ? raise_error(&error)
               : new_handle(outline);
}

static PyStructSequence_Field outcome_fields[] = {
    {"values", NULL}, {"outlines", NULL}, {"key", NULL}, {0}};
PyStructSequence_Desc outcome_description = {"opdock._native.Outcome", NULL, outcome_fields,
                                             OUTCOME_FIELDS};

PyObject *call_outcome(Call *call, PyObject *const *targets, uint32_t count) {
    const uint32_t num_inputs = call->invocation.num_inputs;
    const uint32_t num_outputs = call->invocation.num_outputs;
    PyObject *fields[] = {PyList_New(num_outputs), PyTuple_New(num_inputs + num_outputs),
                          PyLong_FromUnsignedLongLong(call->invocation.random_key)};
    for (uint32_t i = 0; !PyErr_Occurred() && i < num_outputs; i++) {
        const bool is_given = i < count && targets[i] != Py_None;
        PyList_SetItem(fields[OUTCOME_VALUES], i,
                       is_given ? Py_NewRef(targets[i])
                                : result_values(&call->caller, call->outputs[i]));
    }
    for (uint32_t i = 0; !PyErr_Occurred() && i < num_inputs + num_outputs; i++) {
        PyTuple_SetItem(
            fields[OUTCOME_OUTLINES], i,
            outline_of(i < num_inputs ? call->inputs[i] : call->outputs[i - num_inputs]));
    }
    PyObject *outcome = PyErr_Occurred() ? NULL : PyStructSequence_New(module.outcome_type);
    for (int i = 0; i < OUTCOME_FIELDS; i++) {
        outcome ? PyStructSequence_SetItem(outcome, i, fields[i]) : Py_DecRef(fields[i]);
    }
    return outcome;
}

/* ---- For Python ---------------------------------------------------------------------------- */

/* Begins a call with the first `count` items of the two tuples as its inputs. */
static bool begin_normalised(Call *call, PyObject *framework, const Binding *binding, PyObject *key,
                             PyObject *patterns, PyObject *values, Py_ssize_t count) {
    call_begin(call, binding);
    call->is_normalised = true;
    call->caller.framework = framework;
    call->caller.torch = find_torch(framework);
    call->is_traced = call->caller.torch && torch_is_tracing(call->caller.torch);
    if (key != Py_None) {
        call->invocation.flags |= OPDOCK_USE_RANDOM_KEY;
        call->invocation.random_key = PyLong_AsUnsignedLongLong(key);
    }
    bool added = !PyErr_Occurred();
    for (Py_ssize_t i = 0; added && i < count; i++) {
        added = call_add_input(call, PyTuple_GetItem(patterns, i), PyTuple_GetItem(values, i));
    }
    return added;
}

/* Runs a call that Python may trace. It gives true even if `trace` has raised. */
static bool run_traced(Call *call, const OpdockGradients *gradients, PyObject *trace) {
    call->invocation.trace = trace == Py_None ? NULL : trace_in_python;
    call->caller.trace = trace;
    return run(call, gradients);
}

static bool has_size(PyObject *tuple, Py_ssize_t size) {
    return PyTuple_Size(tuple) == size ||
           raise_message(OPDOCK_INVALID, "expected one item for each argument");
}

static PyObject *forward(PyObject *self, PyObject *args) {
    PyObject *framework;
    Binding *binding;
    PyObject *patterns;
    PyObject *values;
    PyObject *out;
    PyObject *key;
    PyObject *trace = Py_None;
    if (!PyArg_ParseTuple(args, "OO!O!O!O!O|O", &framework, module.binding_type, &binding,
                          &PyTuple_Type, &patterns, &PyTuple_Type, &values, &PyTuple_Type, &out,
                          &key, &trace) ||
        !has_size(patterns, PyTuple_Size(values))) {
        return NULL;
    }
    PyObject *targets[OPDOCK_MAX_ARGS];
    uint32_t count = 0;
    for (; count < OPDOCK_MAX_ARGS && count < PyTuple_Size(out); count++) {
        targets[count] = PyTuple_GetItem(out, count);
    }
    Call call;
    const bool ran =
        begin_normalised(&call, framework, binding, key, patterns, values, PyTuple_Size(values)) &&
        call_add_outputs(&call, targets, count) && run_traced(&call, NULL, trace);
    PyObject *outcome = ran ? call_outcome(&call, targets, count) : NULL;
    call_end(&call);
    return outcome;
}

/* Takes over the references, even on failure or if an exception is set. Outlines need no caller. */
static PyObject *handles_of(Caller *caller, OpdockTensor **tensors, uint32_t count) {
    PyObject *tuple = PyErr_Occurred() ? NULL : PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        set_item(&tuple, i,
                 caller ? result_handle(caller, tensors[i])
                        : new_handle(opdock_tensor_retain(tensors[i])));
    }
    release_all(tensors, count);
    return tuple;
}

/* The host finds forward's kernel again from the inputs. So Python keeps only tensors and the
 * random key, which is all that a compiled graph can keep. */
static PyObject *backward(PyObject *self, PyObject *args) {
    PyObject *framework;
    Binding *binding;
    PyObject *outlines;
    PyObject *values;
    PyObject *key;
    PyObject *grad_patterns;
    PyObject *grad_values;
    const char *wanted;
    Py_ssize_t num_inputs;
    PyObject *trace = Py_None;
    if (!PyArg_ParseTuple(args, "OO!OOOOOy#|O", &framework, module.binding_type, &binding,
                          &outlines, &values, &key, &grad_patterns, &grad_values, &wanted,
                          &num_inputs, &trace)) {
        return NULL;
    }
    const uint32_t num_outputs = opdock_binding_op(binding->binding)->outputs_count;
    if (!has_size(outlines, num_inputs + num_outputs) ||
        !has_size(values, num_inputs + num_outputs) || !has_size(grad_patterns, num_outputs) ||
        !has_size(grad_values, num_outputs)) {
        return NULL;
    }
    Call call;
    OpdockTensor *output_grads[OPDOCK_MAX_ARGS] = {0};
    bool ready = begin_normalised(&call, framework, binding, key, outlines, values, num_inputs);
    for (uint32_t i = 0; ready && i < num_outputs; i++) {
        ready = add_output(&call, PyTuple_GetItem(outlines, num_inputs + i),
                           PyTuple_GetItem(values, num_inputs + i)) &&
                (join(&call, PyTuple_GetItem(grad_patterns, i), PyTuple_GetItem(grad_values, i),
                      &output_grads[i]) ||
                 name_argument(&call, OPDOCK_AT(call.op, outputs, i)));
    }
    OpdockTensor *input_grads[OPDOCK_MAX_ARGS] = {0};
    const OpdockGradients gradients = {
        .struct_size = sizeof gradients,
        .output_grads = output_grads,
        .wanted = (const uint8_t *)wanted,
        .input_grads = input_grads,
    };
    PyObject *handles = ready && run_traced(&call, &gradients, trace)
                            ? handles_of(&call.caller, input_grads, (uint32_t)num_inputs)
                            : NULL;
    release_all(output_grads, num_outputs);
    call_end(&call);
    return handles;
}

/* ---- Inference ----------------------------------------------------------------------------- */

static bool begin_inference(Call *call, const Binding *binding, PyObject *outlines) {
    call_begin(call, binding);
    bool added = true;
    for (Py_ssize_t i = 0; added && i < PyTuple_Size(outlines); i++) {
        added = call_add_input(call, PyTuple_GetItem(outlines, i), Py_None);
    }
    return added && call_add_outputs(call, NULL, 0);
}

/* Begins a call, which the caller ends, and leaves outlines as its outputs. */
static bool infer_outputs(Call *call, const Binding *binding, PyObject *outlines) {
    OpdockError error;
    return begin_inference(call, binding, outlines) &&
           (opdock_infer(binding->binding, &call->invocation, &error) == OPDOCK_OK ||
            raise_error(&error));
}

static PyObject *infer(PyObject *self, PyObject *args) {
    Binding *binding;
    PyObject *outlines;
    if (!PyArg_ParseTuple(args, "O!O!", module.binding_type, &binding, &PyTuple_Type, &outlines)) {
        return NULL;
    }
    Call call;
    const bool inferred = infer_outputs(&call, binding, outlines);
    release_all(call.inputs, call.invocation.num_inputs);
    return inferred ? handles_of(NULL, call.outputs, call.invocation.num_outputs) : NULL;
}

/* A step's token is its position in the list. */
static int64_t append_step(void *list, int32_t operation, int64_t a, int64_t b, int64_t c) {
    const Py_ssize_t token = PyList_Size(list);
    PyObject *step = PyErr_Occurred() ? NULL
                                      : Py_BuildValue("iLLL", operation, (long long)a, (long long)b,
                                                      (long long)c);
    if (step) {
        (void)PyList_Append(list, step);
        Py_DECREF(step);
    }
    return token;
}

static PyObject *size_steps(PyObject *self, PyObject *args) {
    Binding *binding;
    PyObject *outlines;
    if (!PyArg_ParseTuple(args, "O!O!", module.binding_type, &binding, &PyTuple_Type, &outlines)) {
        return NULL;
    }
    if (!opdock_binding_op(binding->binding)->shapes) {
        return Py_NewRef(Py_None);
    }
    Call call;
    OpdockError error;
    PyObject *steps = begin_inference(&call, binding, outlines) ? PyList_New(0) : NULL;
    if (steps && opdock_infer_sizes(binding->binding, &call.invocation, append_step, steps,
                                    &error) != OPDOCK_OK) {
        raise_error(&error);
    }
    call_end(&call);
    if (PyErr_Occurred()) {
        Py_CLEAR(steps);
    }
    return steps;
}

static PyObject *has_backward(PyObject *self, PyObject *args) {
    Binding *binding;
    PyObject *outlines;
    if (!PyArg_ParseTuple(args, "O!O!", module.binding_type, &binding, &PyTuple_Type, &outlines)) {
        return NULL;
    }
    Call call;
    const bool inferred = infer_outputs(&call, binding, outlines);
    const OpdockKernelDef *kernel = call.invocation.kernel;
    call_end(&call);
    return inferred ? PyBool_FromLong(kernel->backward != NULL) : NULL;
}

PyMethodDef call_functions[] = {
    {"forward", forward, METH_VARARGS, NULL},
    {"backward", backward, METH_VARARGS, NULL},
    {"infer", infer, METH_VARARGS, NULL},
    {"size_steps", size_steps, METH_VARARGS, NULL},
    {"has_backward", has_backward, METH_VARARGS, NULL},
    {0},
};
