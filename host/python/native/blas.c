/* Lends a call the threads of OpenBLAS. After each of its own calls they spin for a tenth of a
 * second without yielding, so in a solver's loop our pool would find every processor taken. */
#include "native.h"

#include <dlfcn.h>

#include "ranges/ranges.h"

/* Some builds of OpenBLAS hide these, as NumPy 2.6's does. Calls then run on our pool. */
typedef struct Blas {
    int (*run_each)(int count, void (*function)(void *), void *args, int stride);
    const int *num_threads;
} Blas;

static _Thread_local Blas lender;

typedef struct Loop {
    TaskRanges ranges;
    atomic_int workers;
} Loop;

static void work(void *arg) {
    Loop *loop = arg;
    ranges_work(&loop->ranges, loop->workers++);
}

static void run_on_blas(void *context, int64_t count, OpdockTask task, void *arg) {
    const OpdockExecutor *executor = context;
    const int workers = count < executor->num_workers ? (int)count : executor->num_workers;
    Loop loop = {.workers = 0};
    ranges_init(&loop.ranges, workers, count, task, arg);
    (void)lender.run_each(workers, work, &loop, 0);
}

const OpdockExecutor *blas_executor(OpdockExecutor *memory) {
    const int32_t count = lender.run_each ? opdock_host_threads(module.host) : 0;
    if (count < 2 || *lender.num_threads < count) {
        return NULL;
    }
    *memory = (OpdockExecutor){
        .struct_size = sizeof *memory, .num_workers = count, .run = run_on_blas, .context = memory};
    return memory;
}

/* Python never unloads an extension module, so its libraries outlive the handle. */
static PyObject *borrow_blas_threads(PyObject *self, PyObject *path) {
    const char *file = path == Py_None ? NULL : PyBytes_AsString(path);
    void *library = file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    lender = (Blas){0};
    if (library) {
        lender.num_threads = dlsym(library, "blas_cpu_number");
        *(void **)&lender.run_each = lender.num_threads ? dlsym(library, "gotoblas_pthread") : NULL;
        (void)dlclose(library);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyMethodDef blas_functions[] = {{"borrow_blas_threads", borrow_blas_threads, METH_O, NULL}, {0}};
