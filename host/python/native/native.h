/* opdock._native: libopdock for Python. _native.pyi describes what Python sees.
 *
 * Handles travel as capsules, whose names keep their kinds apart. Functions that return a pointer
 * give NULL, and those that return bool give false, with an exception set. Py_RETURN_NONE is not
 * used: some later headers leave out the reference that Python 3.10 and 3.11 need. */
#ifndef OPDOCK_PYTHON_NATIVE_H
#define OPDOCK_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#include <opdock/host.h>

#define PLUGIN_CAPSULE "opdock.plugin"
#define BINDING_CAPSULE "opdock.binding"
#define TENSOR_CAPSULE "opdock.tensor"

/* ---- module.c ------------------------------------------------------------------------------ */

/* The process's one host. It is never released, so results stay valid through exit. */
extern OpdockHost *host;

/* These set an opdock.Error and return NULL. */
void *raise_error(const OpdockError *error);
void *raise_message(OpdockStatus code, const char *message);

/* Puts a new reference into a new tuple. If that is NULL, it drops the tuple and makes it NULL. */
void set_item(PyObject **tuple, Py_ssize_t i, PyObject *item);

/* A plugin's text need not be UTF-8, and a long message may be cut inside a character. NULL becomes
 * None. */
PyObject *text(const char *string);

/* ---- signals.c ----------------------------------------------------------------------------- */

bool watch_signals(void);

/* OpdockHostOptions.interrupted. It leaves the handler's exception set. */
int32_t signal_handler_raised(void *context);

/* ---- plugins.c ----------------------------------------------------------------------------- */

extern PyMethodDef plugin_functions[];

/* ---- handle.c ----------------------------------------------------------------------------- */

extern PyMethodDef tensor_functions[];

/* Takes over the caller's reference, even on failure. NULL becomes None. */
PyObject *tensor_capsule(OpdockTensor *tensor);

/* Converters for "O&". They lend the capsule's tensor; the second reads None as NULL. */
int parse_tensor(PyObject *capsule, void *tensor);
int parse_optional_tensor(PyObject *capsule, void *tensor);

/* ---- numpy.c and dlpack.c ------------------------------------------------------------------ */

/* The describe functions lend `array` the object's memory, shape and strides. The export functions
 * share a tensor's stored values, and keep the tensor alive. */

bool import_numpy(void);
bool is_numpy(PyObject *object);
bool describe_numpy(PyObject *object, OpdockArray *array);
PyObject *export_numpy(OpdockTensor *tensor);
/* A new NumPy array of `count` items. */
PyObject *copy_to_numpy(const void *items, int64_t count, OpdockDType dtype);

bool describe_dlpack(PyObject *capsule, OpdockArray *array, int64_t strides[OPDOCK_MAX_RANK]);
PyObject *export_dlpack(OpdockTensor *tensor);

/* A framework's table of DLPack functions. Finding none gives NULL without an exception. */
typedef struct Exchange Exchange;
const Exchange *find_exchange(PyObject *type);
OpdockTensor *wrap_by_exchange(const Exchange *exchange, PyObject *object);
PyObject *export_by_exchange(const Exchange *exchange, OpdockTensor *tensor);

/* Writes the shape of a tensor's stored values, and returns their rank. */
int32_t values_shape(const MXTensor *view, int64_t shape[OPDOCK_MAX_RANK]);

/* A dense tensor over a NumPy array or a DLPack capsule. It holds a reference to the object, unless
 * it is `transient`: released before the caller lets go of the object. */
OpdockTensor *wrap_object(PyObject *object, bool transient);

/* ---- torch.c ------------------------------------------------------------------------------- */

extern PyMethodDef torch_functions[];

/* Whether this is a torch tensor, not of a subclass, once Python has called use_torch(). */
bool is_torch(PyObject *object);
/* NULL, perhaps with an exception, unless the tensor's memory says all about it. Sets *recorded if
 * autograd follows the tensor. */
OpdockTensor *wrap_torch(PyObject *object, bool *recorded);
PyObject *export_torch(OpdockTensor *tensor);
/* Fills in `executor` and returns it, or returns NULL if torch's threads cannot be used. */
const OpdockExecutor *torch_executor(OpdockExecutor *executor);

/* ---- calls.c and dispatch.c ---------------------------------------------------------------- */

extern PyMethodDef call_functions[];
extern PyMethodDef shortcut_functions[];

/* opdock_forward() without the GIL. It sets no exception. */
OpdockStatus run_forward(OpdockBinding *binding, OpdockInvocation *invocation, bool torch_threads,
                         OpdockError *error);

/* A tuple with each input and then each output of a finished call, without its values. */
PyObject *stand_ins(const OpdockInvocation *invocation);

#endif
