/* DLPack capsules in and out, in the unversioned form that every framework reads and writes. */
#include "native.h"

#define DLPACK_CAPSULE "dltensor"

/* The layout of DLPack's DLManagedTensor. */
typedef struct DLPackTensor {
    void *data;
    OpdockDeviceType device_type;
    int32_t device_id;
    int32_t ndim;
    OpdockDType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for compact and row-major */
    uint64_t byte_offset;
    void *owner;
    void (*deleter)(struct DLPackTensor *self);
} DLPackTensor;

/* The capsule is not consumed: it keeps owning the memory, and whoever uses `array` holds it. */
bool describe_dlpack(PyObject *capsule, OpdockArray *array, int64_t strides[OPDOCK_MAX_RANK]) {
    const DLPackTensor *source = PyCapsule_GetPointer(capsule, DLPACK_CAPSULE);
    if (!source) {
        return false;
    }
    /* The host refuses a higher rank before it reads a stride. */
    for (int32_t d = 0; source->strides && d < source->ndim && d < OPDOCK_MAX_RANK; d++) {
        strides[d] = source->strides[d] * OPDOCK_DTYPE_BYTES(source->dtype);
    }
    *array = (OpdockArray){
        .struct_size = sizeof *array,
        .ndim = source->ndim,
        .shape = source->shape,
        .strides = source->strides ? strides : NULL,
        .data = source->data ? (char *)source->data + source->byte_offset : NULL,
        .dtype = source->dtype,
        .device_type = source->device_type,
        .device_id = source->device_id,
    };
    return true;
}

typedef struct Export {
    DLPackTensor tensor;
    int64_t shape[OPDOCK_MAX_RANK];
    int64_t strides[OPDOCK_MAX_RANK];
} Export;

/* The consumer may call this on any thread, without the GIL. */
static void delete_export(DLPackTensor *self) {
    opdock_tensor_release(self->owner);
    free(self);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void delete_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE)) {
        delete_export(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    }
}

PyObject *export_dlpack(OpdockTensor *tensor) {
    Export *export = malloc(sizeof *export);
    if (!export) {
        return PyErr_NoMemory();
    }
    const MXTensor *view = opdock_tensor_view(tensor);
    export->tensor = (DLPackTensor){
        .data = view->data,
        .device_type = view->device_type,
        .device_id = view->device_id,
        .ndim = values_shape(view, export->shape),
        .dtype = view->dtype,
        .shape = export->shape,
        .strides = export->strides,
        .owner = opdock_tensor_retain(tensor),
        .deleter = delete_export,
    };
    uint64_t stride = 1; /* unsigned, since only an empty tensor's can wrap round */
    for (int32_t d = export->tensor.ndim - 1; d >= 0; d--) {
        export->strides[d] = (int64_t)stride;
        stride *= export->shape[d] ? (uint64_t) export->shape[d] : 1;
    }
    PyObject *capsule = PyCapsule_New(export, DLPACK_CAPSULE, delete_unconsumed);
    if (!capsule) {
        delete_export(&export->tensor);
    }
    return capsule;
}
