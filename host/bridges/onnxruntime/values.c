#include "values.h"

#include "flat/bridging.h"

OpdockStatus onnx_check(const OnnxApi *api, OrtStatus *status, OpdockError *error) {
    if (!status) {
        return OPDOCK_OK;
    }
    flat_describe(error, OPDOCK_FAILED, "%s", api->GetErrorMessage(status));
    api->ReleaseStatus(status);
    return OPDOCK_FAILED;
}

OrtStatus *onnx_status(const OnnxApi *api, OpdockStatus status, const OpdockError *error) {
    return status == OPDOCK_OK
               ? NULL
               : api->CreateStatus(status == OPDOCK_INVALID ? ONNX_INVALID_ARGUMENT : ONNX_FAIL,
                                   flat_as_utf8(error->message).bytes);
}

static OpdockDType our_dtype(int code) {
#define TO_OURS(ours, theirs, number) [number] = OPDOCK_##ours,
    static const OpdockDType dtypes[] = {FOR_EACH_ONNX_DTYPE(TO_OURS)};
    return (size_t)code < sizeof dtypes / sizeof *dtypes ? dtypes[code] : 0;
}

static OrtStatus *read_type(const OnnxApi *api, const OrtValue *value, OpdockArray *array,
                            int64_t *shape) {
    OrtTensorTypeAndShapeInfo *info = NULL;
    int code = 0;
    size_t ndim = 0;
    OrtStatus *status = api->GetTensorTypeAndShape(value, &info);
    status = status ?: api->GetTensorElementType(info, &code);
    status = status ?: api->GetDimensionsCount(info, &ndim);
    if (!status && ndim <= FLAT_MAX_RANK) {
        array->ndim = (int32_t)ndim;
        array->dtype = our_dtype(code);
        status = api->GetDimensions(info, shape, ndim);
    }
    if (info) {
        api->ReleaseTensorTypeAndShapeInfo(info);
    }
    return status;
}

static OrtStatus *read_device(const OnnxApi *api, const OrtValue *value, OpdockArray *array) {
    const OrtMemoryInfo *memory = NULL;
    int type = 0;
    OrtStatus *status = api->GetTensorMemoryInfo(value, &memory);
    if (!status) {
        api->MemoryInfoGetDeviceType(memory, &type);
    }
    if (type != ONNX_GPU) {
        return status;
    }
    array->device_type = OPDOCK_CUDA;
    return api->MemoryInfoGetId(memory, &array->device_id);
}

OpdockStatus onnx_describe(const OnnxApi *api, const OrtValue *value, bool may_be_on_gpu,
                           OpdockArray *array, int64_t shape[FLAT_MAX_RANK], OpdockError *error) {
    *array = (OpdockArray){.struct_size = sizeof *array,
                           .shape = shape,
                           .flags = OPDOCK_ARRAY_READ_ONLY,
                           .device_type = OPDOCK_CPU};
    OPDOCK_TRY(value ? onnx_check(api, read_type(api, value, array, shape), error) : OPDOCK_OK);
    if (!array->dtype) {
        return OPDOCK_OK;
    }
    OPDOCK_TRY(may_be_on_gpu ? onnx_check(api, read_device(api, value, array), error) : OPDOCK_OK);
    return onnx_check(api, api->GetTensorMutableData((OrtValue *)value, &array->data), error);
}
