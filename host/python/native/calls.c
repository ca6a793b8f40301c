/* Forward, inference and backward on tuples of handles. Tuples cannot change, so they keep their
 * tensors alive while the GIL is released. */
#include "native.h"

typedef struct Tensors {
    uint32_t count;
    OpdockTensor *items[OPDOCK_MAX_ARGS];
} Tensors;

static int parse_tensors(PyObject *tuple, void *result) {
    Tensors *tensors = result;
    const Py_ssize_t count = PyTuple_Size(tuple);
    if (count > OPDOCK_MAX_ARGS) {
        raise_message(OPDOCK_INVALID,
                      "a call has at most " Py_STRINGIFY(OPDOCK_MAX_ARGS) " inputs or outputs");
    }
    *tensors = (Tensors){.count = (uint32_t)count};
    for (Py_ssize_t i = 0; !PyErr_Occurred() && i < count; i++) {
        parse_optional_tensor(PyTuple_GetItem(tuple, i), &tensors->items[i]);
    }
    return !PyErr_Occurred();
}

/* Takes over the references, even on failure. */
static PyObject *tensors_tuple(const Tensors *tensors) {
    PyObject *tuple = PyTuple_New(tensors->count);
    for (uint32_t i = 0; i < tensors->count; i++) {
        if (tuple) {
            set_item(&tuple, i, tensor_capsule(tensors->items[i]));
        } else {
            opdock_tensor_release(tensors->items[i]);
        }
    }
    return tuple;
}

/* What Python's `Request` holds. */
typedef struct Request {
    OpdockBinding *binding;
    Tensors inputs;
    Tensors outputs;
    int torch_threads;
    OpdockInvocation invocation;
} Request;

static int parse_request(PyObject *tuple, void *result) {
    Request *request = result;
    PyObject *binding;
    int fallback;
    PyObject *key;
    unsigned long long stream;
    if (!PyArg_ParseTuple(tuple, "OO&O&pOKp", &binding, parse_tensors, &request->inputs,
                          parse_tensors, &request->outputs, &fallback, &key, &stream,
                          &request->torch_threads)) {
        return false;
    }
    request->invocation = (OpdockInvocation){
        .struct_size = sizeof request->invocation,
        .flags =
            (fallback ? OPDOCK_ALLOW_FALLBACK : 0) | (key == Py_None ? 0 : OPDOCK_USE_RANDOM_KEY),
        .inputs = request->inputs.items,
        .outputs = request->outputs.items,
        .num_inputs = request->inputs.count,
        .num_outputs = request->outputs.count,
        .random_key = key == Py_None ? 0 : PyLong_AsUnsignedLongLong(key),
        .stream = (void *)(uintptr_t)stream,
    };
    request->binding = PyErr_Occurred() ? NULL : PyCapsule_GetPointer(binding, BINDING_CAPSULE);
    return request->binding != NULL;
}

OpdockStatus run_forward(OpdockBinding *binding, OpdockInvocation *invocation, bool torch_threads,
                         OpdockError *error) {
    OpdockExecutor executor;
    invocation->executor = torch_threads ? torch_executor(&executor) : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status = opdock_forward(binding, invocation, error);
    PyEval_RestoreThread(thread);
    invocation->executor = NULL;
    return status;
}

static PyObject *stand_in(const OpdockTensor *like) {
    OpdockTensor *tensor = NULL;
    OpdockError error;
    return like && opdock_tensor_with_values(like, NULL, &tensor, &error) != OPDOCK_OK
               ? raise_error(&error)
               : tensor_capsule(tensor);
}

PyObject *stand_ins(const OpdockInvocation *invocation) {
    const uint32_t num_inputs = invocation->num_inputs;
    const uint32_t count = num_inputs + invocation->num_outputs;
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        set_item(
            &tuple, i,
            stand_in(i < num_inputs ? invocation->inputs[i] : invocation->outputs[i - num_inputs]));
    }
    return tuple;
}

static PyObject *forward(PyObject *module, PyObject *tuple) {
    Request request;
    if (!parse_request(tuple, &request)) {
        return NULL;
    }
    const Tensors given = request.outputs;
    OpdockError error;
    if (run_forward(request.binding, &request.invocation, request.torch_threads, &error)) {
        return raise_error(&error);
    }
    for (uint32_t i = 0; i < given.count; i++) {
        if (given.items[i]) {
            opdock_tensor_retain(given.items[i]);
        }
    }
    PyObject *outputs = tensors_tuple(&request.outputs);
    return Py_BuildValue("NNK", outputs, outputs ? stand_ins(&request.invocation) : NULL,
                         (unsigned long long)request.invocation.random_key);
}

static PyObject *infer(PyObject *module, PyObject *tuple) {
    Request request;
    if (!parse_request(tuple, &request)) {
        return NULL;
    }
    request.outputs = (Tensors){.count = request.outputs.count};
    OpdockError error;
    if (opdock_infer(request.binding, &request.invocation, &error) != OPDOCK_OK) {
        return raise_error(&error);
    }
    return tensors_tuple(&request.outputs);
}

static OpdockStatus infer_with_size(Request *request, int input, const MXTensor *like) {
    OpdockTensor *const given = request->inputs.items[input];
    OpdockStatus status = opdock_tensor_outline(host, like, &request->inputs.items[input], NULL);
    if (status == OPDOCK_OK) {
        status = opdock_infer(request->binding, &request->invocation, NULL);
        opdock_tensor_release(request->inputs.items[input]);
    }
    request->inputs.items[input] = given;
    return status;
}

static PyObject *equal_dimensions(PyObject *module, PyObject *args) {
    Request request;
    int input;
    int dim;
    long long start;
    long long stop;
    if (!PyArg_ParseTuple(args, "O&iiLL", parse_request, &request, &input, &dim, &start, &stop)) {
        return NULL;
    }
    MXTensor like = *opdock_tensor_view(request.inputs.items[input]);
    int64_t shape[OPDOCK_MAX_RANK];
    like.shape = memcpy(shape, like.shape, (size_t)like.ndim * sizeof *shape);
    uint32_t differ[OPDOCK_MAX_ARGS] = {0};
    for (shape[dim] = start; shape[dim] < stop; shape[dim]++) {
        const OpdockStatus status = infer_with_size(&request, input, &like);
        for (uint32_t i = 0; i < request.outputs.count; i++) {
            if (status != OPDOCK_OK) { /* Only an invalid size is sure to fail in the real call. */
                differ[i] |= status == OPDOCK_INVALID ? 0 : UINT32_MAX;
                continue;
            }
            const MXTensor *output = opdock_tensor_view(request.outputs.items[i]);
            for (int32_t d = 0; d < output->ndim; d++) {
                differ[i] |= (uint32_t)(output->shape[d] != shape[dim]) << d;
            }
            opdock_tensor_release(request.outputs.items[i]);
            request.outputs.items[i] = NULL;
        }
    }
    PyObject *masks = PyTuple_New(request.outputs.count);
    for (uint32_t i = 0; masks && i < request.outputs.count; i++) {
        set_item(&masks, i, PyLong_FromUnsignedLong(~differ[i]));
    }
    return masks;
}

/* The host finds forward's kernel again from the inputs. So Python keeps only tensors and the
 * random key, which is all that a compiled graph can keep. */
static PyObject *backward(PyObject *module, PyObject *args) {
    Request request;
    Tensors output_grads;
    const char *wanted;
    Py_ssize_t num_wanted;
    if (!PyArg_ParseTuple(args, "O&O&y#", parse_request, &request, parse_tensors, &output_grads,
                          &wanted, &num_wanted)) {
        return NULL;
    }
    if (num_wanted != request.inputs.count) {
        return raise_message(OPDOCK_INVALID, "expected one wish for each input");
    }
    Tensors input_grads = {.count = request.inputs.count};
    const OpdockGradients gradients = {
        .struct_size = sizeof gradients,
        .output_grads = output_grads.items,
        .wanted = (const uint8_t *)wanted,
        .input_grads = input_grads.items,
    };
    OpdockExecutor executor;
    request.invocation.executor = request.torch_threads ? torch_executor(&executor) : NULL;
    OpdockError error;
    PyThreadState *thread = PyEval_SaveThread();
    const OpdockStatus status =
        opdock_backward(request.binding, &request.invocation, &gradients, &error);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? tensors_tuple(&input_grads) : raise_error(&error);
}

PyMethodDef call_functions[] = {
    {"forward", forward, METH_O, NULL},
    {"infer", infer, METH_O, NULL},
    {"equal_dimensions", equal_dimensions, METH_VARARGS, NULL},
    {"backward", backward, METH_VARARGS, NULL},
    {0},
};
