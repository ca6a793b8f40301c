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
static PyObject *plain_capsule;
static PyObject *from_dlpack;

bool is_torch(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == tensor_type || type == parameter_type;
}

PyObject *plain_torch_capsule(PyObject *tensor) {
    PyObject *capsule = PyObject_CallFunctionObjArgs(plain_capsule, tensor, NULL);
    if (capsule == Py_None) {
        Py_CLEAR(capsule);
    }
    return capsule;
}

PyObject *export_torch(OpdockTensor *tensor) {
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
    if (!PyArg_ParseTuple(args, "OOOO", &tensor_type, &parameter_type, &plain_capsule,
                          &from_dlpack)) {
        return NULL;
    }
    Py_INCREF(args);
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
