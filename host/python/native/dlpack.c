/* DLPack in and out: the capsules that every framework reads and writes, and the table of C
 * functions with which newer ones do the same in a fraction of the time. */
#include "native.h"

#define DLPACK_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"
#define EXCHANGE_CAPSULE "dlpack_exchange_api"

/* These have the layouts of the standard's structs. */

typedef struct DLTensor {
    void *data;
    OpdockDeviceType device_type;
    int32_t device_id;
    int32_t ndim;
    OpdockDType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for compact and row-major */
    uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
    DLTensor view;
    void *owner;
    void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;

typedef struct DLManagedTensorVersioned {
    uint32_t major;
    uint32_t minor;
    void *owner;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor view;
} DLManagedTensorVersioned;

enum { MAJOR_VERSION = 1, FLAG_READ_ONLY = 1, DEVICE_CUDA_MANAGED = 13 };

struct DLPackExchangeAPI {
    uint32_t major;
    uint32_t minor;
    const void *older;
    const void *allocate;
    const void *from_object;
    int (*to_object)(DLManagedTensorVersioned *tensor, void **object);
    int (*view_of)(void *object, DLTensor *view); /* The standard lets this be NULL. */
};

const DLPackExchangeAPI *find_exchange(PyObject *type) {
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const DLPackExchangeAPI *exchange =
        capsule ? PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    return exchange && exchange->major == MAJOR_VERSION && exchange->view_of ? exchange : NULL;
}

/* ---- In ------------------------------------------------------------------------------------ */

static OpdockArray describe_view(const DLTensor *view, int64_t strides[FLAT_MAX_RANK]) {
    /* The host refuses a higher rank before it reads a stride. */
    for (int32_t d = 0; view->strides && d < view->ndim && d < FLAT_MAX_RANK; d++) {
        strides[d] = view->strides[d] * OPDOCK_DTYPE_BYTES(view->dtype);
    }
    return (OpdockArray){
        .struct_size = sizeof(OpdockArray),
        .ndim = view->ndim,
        .shape = view->shape,
        .strides = view->strides ? strides : NULL,
        .data = view->data ? (char *)view->data + view->byte_offset : NULL,
        .dtype = view->dtype,
        .device_type = view->device_type == DEVICE_CUDA_MANAGED ? OPDOCK_CUDA : view->device_type,
        .device_id = view->device_id,
    };
}

static OpdockArray describe_versioned(const DLManagedTensorVersioned *source,
                                      int64_t strides[FLAT_MAX_RANK]) {
    OpdockArray array = describe_view(&source->view, strides);
    array.flags = source->flags & FLAG_READ_ONLY ? OPDOCK_ARRAY_READ_ONLY : 0;
    return array;
}

/* The capsule is not consumed: it keeps owning the memory, and whoever uses `array` holds it. */
bool describe_dlpack(PyObject *capsule, OpdockArray *array, int64_t strides[FLAT_MAX_RANK]) {
    if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        *array = describe_versioned(PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE), strides);
        return true;
    }
    const DLManagedTensor *source = PyCapsule_GetPointer(capsule, DLPACK_CAPSULE);
    if (source) {
        *array = describe_view(&source->view, strides);
    }
    return source != NULL;
}

/* The view's shape is the object's own, which another thread could change, so it is copied. */
bool describe_by_exchange(const DLPackExchangeAPI *exchange, PyObject *object, OpdockArray *array,
                          Loan *loan) {
    DLTensor view;
    if (exchange->view_of(object, &view) != 0 || view.ndim > FLAT_MAX_RANK) {
        return false;
    }
    *array = describe_view(&view, loan->strides);
    for (int32_t d = 0; d < view.ndim; d++) {
        loan->shape[d] = view.shape[d];
    }
    array->shape = loan->shape;
    return true;
}

/* ---- Out ----------------------------------------------------------------------------------- */

/* One tensor in both forms, of which the consumer gets one. */
typedef struct Export {
    DLManagedTensor managed;
    DLManagedTensorVersioned versioned;
    OpdockTensor *tensor;
    int64_t shape[OPDOCK_MAX_RANK];
    int64_t strides[OPDOCK_MAX_RANK];
} Export;

/* The consumer may get here on any thread, without the GIL. */
static void delete_export(Export *shared) {
    opdock_tensor_release(shared->tensor);
    free(shared);
}

static void delete_managed(DLManagedTensor *self) {
    delete_export(self->owner);
}

static void delete_versioned(DLManagedTensorVersioned *self) {
    delete_export(self->owner);
}

static Export *new_export(OpdockTensor *tensor) {
    Export *shared = malloc(sizeof *shared);
    if (!shared) {
        PyErr_NoMemory();
        return NULL;
    }
    const MXTensor *source = opdock_tensor_view(tensor);
    const DLTensor view = {
        /* DLPack asks for this, and torch.export cannot save an empty tensor with an address. */
        .data = source->count ? source->data : NULL,
        .device_type = source->device_type,
        .device_id = source->device_id,
        .ndim = values_shape(source, shared->shape),
        .dtype = source->dtype,
        .shape = shared->shape,
        .strides = shared->strides,
    };
    uint64_t stride = 1; /* unsigned, since only an empty tensor's can wrap round */
    for (int32_t d = view.ndim - 1; d >= 0; d--) {
        view.strides[d] = (int64_t)stride;
        stride *= view.shape[d] ? (uint64_t)view.shape[d] : 1;
    }
    shared->managed = (DLManagedTensor){.view = view, .owner = shared, .deleter = delete_managed};
    shared->versioned = (DLManagedTensorVersioned){
        .major = MAJOR_VERSION, .owner = shared, .deleter = delete_versioned, .view = view};
    shared->tensor = opdock_tensor_retain(tensor);
    return shared;
}

/* A consumer renames the capsule when it takes the tensor over. */
static void delete_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE)) {
        delete_managed(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    } else if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE));
    }
}

PyObject *export_dlpack(OpdockTensor *tensor, bool versioned) {
    Export *shared = new_export(tensor);
    if (!shared) {
        return NULL;
    }
    PyObject *capsule =
        versioned ? PyCapsule_New(&shared->versioned, VERSIONED_CAPSULE, delete_unconsumed)
                  : PyCapsule_New(&shared->managed, DLPACK_CAPSULE, delete_unconsumed);
    if (!capsule) {
        delete_export(shared);
    }
    return capsule;
}

PyObject *export_by_exchange(const DLPackExchangeAPI *exchange, OpdockTensor *tensor) {
    Export *shared = new_export(tensor);
    void *object;
    return shared && exchange->to_object(&shared->versioned, &object) == 0 ? object : NULL;
}
