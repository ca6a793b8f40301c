/* What the extension knows of torch: a few Python objects, and its thread pool. It links nothing of
 * torch and never asks for its version. */
#include "native.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

/* ---- Tensors ------------------------------------------------------------------------------- */

/* As use_torch() got them, and kept for good. */
static PyObject *tensor_type;
static PyObject *parameter_type;
static PyObject *forward_ad;
static PyObject *python_dispatch;
static PyObject *is_tracing;
static PyObject *is_grad_enabled;
static PyObject *to_dlpack;
static PyObject *from_dlpack;
static PyObject *level_name;
static PyObject *in_mode_name;
static PyObject *is_neg_name;
static PyObject *requires_grad_name;

static const Exchange *exchange; /* NULL for an older torch */

bool is_torch(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == tensor_type || type == parameter_type;
}

static OpdockTensor *wrap_memory(PyObject *object) {
    if (exchange) {
        return wrap_by_exchange(exchange, object);
    }
    PyObject *capsule = PyObject_CallFunctionObjArgs(to_dlpack, object, NULL);
    OpdockTensor *tensor = capsule ? wrap_object(capsule, false) : NULL;
    Py_XDECREF(capsule);
    return tensor;
}

/* A bool or a small int, whose reference this takes; or INT32_MAX, with an exception. */
static long take_number(PyObject *object) {
    const long number = object ? PyLong_AsLong(object) : 0;
    Py_XDECREF(object);
    return PyErr_Occurred() ? INT32_MAX : number;
}

/* False if the tensor's memory does not say all about it, or if a tracer may be watching. Were this
 * Python, Dynamo would compile it whenever a call runs between two graphs. */
static bool is_plain(PyObject *object, bool *recorded) {
    if (take_number(PyObject_GetAttr(forward_ad, level_name)) >= 0 ||
        take_number(PyObject_GetAttr(python_dispatch, in_mode_name)) ||
        take_number(PyObject_CallNoArgs(is_tracing)) ||
        take_number(PyObject_CallMethodObjArgs(object, is_neg_name, NULL))) {
        return false;
    }
    *recorded |= take_number(PyObject_GetAttr(object, requires_grad_name)) == 1 &&
                 take_number(PyObject_CallNoArgs(is_grad_enabled)) == 1;
    return !PyErr_Occurred();
}

/* A tensor of zeros may have no memory, and a view of it then has its offset for an address. */
static bool has_memory(PyObject *object, const MXTensor *view) {
    const uintptr_t address = (uintptr_t)view->data;
    if (address >> 40 || !view->count) {
        return true;
    }
    PyObject *offset = PyObject_CallMethod(object, "storage_offset", NULL);
    const size_t items = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    return !PyErr_Occurred() && address != items * OPDOCK_DTYPE_BYTES(view->dtype);
}

OpdockTensor *wrap_torch(PyObject *object, bool *recorded) {
    OpdockTensor *tensor = is_plain(object, recorded) ? wrap_memory(object) : NULL;
    const OpdockDType dtype = tensor ? opdock_tensor_view(tensor)->dtype : 0;
    const bool may_be_conjugated = dtype == OPDOCK_COMPLEX64 || dtype == OPDOCK_COMPLEX128;
    if (tensor && (may_be_conjugated || !has_memory(object, opdock_tensor_view(tensor)))) {
        opdock_tensor_release(tensor);
        return NULL;
    }
    return tensor;
}

PyObject *export_torch(OpdockTensor *tensor) {
    if (exchange) {
        return export_by_exchange(exchange, tensor);
    }
    PyObject *capsule = export_dlpack(tensor);
    PyObject *result = capsule ? PyObject_CallFunctionObjArgs(from_dlpack, capsule, NULL) : NULL;
    Py_XDECREF(capsule);
    return result;
}

/* ---- Threads ------------------------------------------------------------------------------- */

/* After an operation, torch's OpenMP workers spin for a while, and would take the cores from the
 * host's own threads. So calls on torch tensors run on those workers, through two functions of
 * torch's stable C interface (2.10 and later). */
static int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain,
                                     void (*body)(int64_t begin, int64_t end, void *arg),
                                     void *arg);
static int32_t (*torch_get_num_threads)(uint32_t *count);

/* OpenMP's workers do not survive a fork, and waiting for them would hang. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    forked = pthread_atfork(NULL, NULL, note_fork) != 0;
}

typedef struct Job {
    OpdockTask task;
    void *arg;
    int64_t count;
    _Atomic int64_t next;
} Job;

/* torch deals out the worker numbers, and each worker draws tasks until none is left. */
static void work(int64_t worker, int64_t end, void *arg) {
    Job *job = arg;
    for (int64_t index = job->next++; index < job->count; index = job->next++) {
        job->task(job->arg, index, (int32_t)worker);
    }
}

static void run_on_torch(void *context, int64_t count, OpdockTask task, void *arg) {
    const OpdockExecutor *executor = context;
    Job job = {.task = task, .arg = arg, .count = count};
    if (torch_parallel_for(0, executor->num_workers, 1, work, &job) != 0) {
        work(0, 1, &job);
    }
}

const OpdockExecutor *torch_executor(OpdockExecutor *executor) {
    uint32_t count;
    if (forked || !torch_parallel_for || !torch_get_num_threads || torch_get_num_threads(&count)) {
        return NULL;
    }
    const int32_t limit = opdock_host_threads(host);
    *executor = (OpdockExecutor){
        .struct_size = sizeof *executor,
        .num_workers = count < (uint32_t)limit ? (int32_t)count : limit,
        .run = run_on_torch,
        .context = executor,
    };
    return executor;
}

static PyObject *use_torch(PyObject *module, PyObject *args) {
    level_name = PyUnicode_InternFromString("_current_level");
    in_mode_name = PyUnicode_InternFromString("_is_in_torch_dispatch_mode");
    is_neg_name = PyUnicode_InternFromString("is_neg");
    requires_grad_name = PyUnicode_InternFromString("requires_grad");
    if (PyErr_Occurred() || !PyArg_ParseTuple(args, "OOOOOOOO", &tensor_type, &parameter_type,
                                              &forward_ad, &python_dispatch, &is_tracing,
                                              &is_grad_enabled, &to_dlpack, &from_dlpack)) {
        return NULL;
    }
    Py_INCREF(args);
    exchange = find_exchange(tensor_type);
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        *(void **)&torch_parallel_for = dlsym(library, "torch_parallel_for");
        *(void **)&torch_get_num_threads = dlsym(library, "torch_get_num_threads");
    }
    return Py_NewRef(Py_None);
}

PyMethodDef torch_functions[] = {
    {"use_torch", use_torch, METH_VARARGS, NULL},
    {0},
};
