#include "node.h"

#include <stdlib.h>
#include <string.h>

static OpdockStatus open_call(Node *node, Flat *flat, const OrtKernelInfo *info,
                              OpdockError *error) {
    char name[FLAT_MAX_NAME + 1];
    size_t size = sizeof name;
    OrtStatus *missing = node->api->KernelInfoGetAttribute_string(info, "name", name, &size);
    if (missing) {
        node->api->ReleaseStatus(missing);
        return FLAT_FAIL(error, OPDOCK_INVALID,
                         "opdock: a node needs the attribute 'name', with text of at most %d bytes",
                         FLAT_MAX_NAME);
    }
    if (strstr(name, " +local=")) {
        return FLAT_FAIL(error, OPDOCK_INVALID,
                         "opdock: a node's name has +local, which no saved model may have");
    }
    return flat_open(flat, name, size - 1, &node->call, error);
}

static bool succeeds(const OnnxApi *api, OrtStatus *status) {
    if (status) {
        api->ReleaseStatus(status);
    }
    return !status;
}

/* The runtime lists no attributes, and finds one only by its name and its type. */
static bool has_attribute(const OnnxApi *api, const OrtKernelInfo *info, const char *name) {
    int64_t whole = 0;
    float real = 0;
    size_t size = 0;
    OrtAllocator *allocator = NULL;
    OrtValue *tensor = NULL;
    if (succeeds(api, api->GetAllocatorWithDefaultOptions(&allocator)) &&
        succeeds(api, api->KernelInfoGetAttribute_tensor(info, name, allocator, &tensor))) {
        api->ReleaseValue(tensor);
        return true;
    }
    return succeeds(api, api->KernelInfoGetAttribute_int64(info, name, &whole)) ||
           succeeds(api, api->KernelInfoGetAttribute_float(info, name, &real)) ||
           succeeds(api, api->KernelInfoGetAttribute_string(info, name, NULL, &size)) ||
           succeeds(api, api->KernelInfoGetAttributeArray_int64(info, name, NULL, &size)) ||
           succeeds(api, api->KernelInfoGetAttributeArray_float(info, name, NULL, &size));
}

static OpdockStatus check_attributes(const Node *node, const OrtKernelInfo *info,
                                     OpdockError *error) {
    const OpdockOpDef *op = flat_operator(node->call);
    for (uint32_t i = 0; op && i < op->attrs_count; i++) {
        const char *name = OPDOCK_AT(op, attrs, i)->name;
        if (strcmp(name, "name") != 0 && has_attribute(node->api, info, name)) {
            return FLAT_FAIL(
                error, OPDOCK_INVALID,
                "%s: the node has the ONNX attribute '%s', but its only one is 'name'; "
                "pass %s= to opdock.onnx.make_node, which writes it there",
                flat_label(node->call), name, name);
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus check_arity(Node *node, const OrtKernelInfo *info, OpdockError *error) {
    const OnnxApi *api = node->api;
    size_t inputs = 0, outputs = 0;
    OPDOCK_TRY(onnx_check(api, api->KernelInfo_GetInputCount(info, &inputs), error));
    OPDOCK_TRY(onnx_check(api, api->KernelInfo_GetOutputCount(info, &outputs), error));
    node->num_arguments = flat_argument_count(node->call);
    for (uint32_t i = 0; i < node->num_arguments; i++) {
        if (flat_updates(node->call, i)) {
            return FLAT_FAIL(error, OPDOCK_INVALID,
                             "%s: it updates an input in place, so its name needs +copy",
                             flat_label(node->call));
        }
    }
    if (inputs != node->num_arguments || outputs != flat_result_count(node->call)) {
        return FLAT_FAIL(
            error, OPDOCK_INVALID,
            "%s: the name calls for %u inputs and %u outputs, but the node has %zu and %zu",
            flat_label(node->call), node->num_arguments, flat_result_count(node->call), inputs,
            outputs);
    }
    return OPDOCK_OK;
}

/* An initialiser that a run may override is no constant. */
static OpdockStatus describe_constant(const Node *node, const OrtKernelInfo *info, uint32_t i,
                                      OpdockArray *array, int64_t *shape, OpdockError *error) {
    const OnnxApi *api = node->api;
    int is_constant = 0;
    const OrtValue *value = NULL;
    OPDOCK_TRY(onnx_check(
        api, api->KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value), error));
    return onnx_describe(api, is_constant ? value : NULL, node->is_on_gpu, array, shape, error);
}

static OpdockStatus prepare_constants(Node *node, const OrtKernelInfo *info, OpdockError *error) {
    const size_t room = node->num_arguments + (size_t)1;
    OpdockArray *arrays = calloc(room, sizeof *arrays);
    int64_t(*shapes)[FLAT_MAX_RANK] = calloc(room, sizeof *shapes);
    OpdockStatus status = arrays && shapes ? OPDOCK_OK : flat_no_memory(error);
    for (uint32_t i = 0; status == OPDOCK_OK && i < node->num_arguments; i++) {
        status = describe_constant(node, info, i, &arrays[i], shapes[i], error);
    }
    status = status ?: flat_prepare_constants(node->call, arrays, node->patterns, error);
    free(arrays);
    free(shapes);
    return status;
}

OpdockStatus node_create(const OnnxApi *api, Flat *flat, const OrtKernelInfo *info, bool is_on_gpu,
                         Node **node, OpdockError *error) {
    Node *made = malloc(sizeof *made);
    if (!made) {
        return flat_no_memory(error);
    }
    *made = (Node){.api = api, .host = flat_host(flat), .is_on_gpu = is_on_gpu};
    OpdockStatus status = open_call(made, flat, info, error);
    status = status ?: check_attributes(made, info, error);
    status = status ?: check_arity(made, info, error);
    status = status ?: prepare_constants(made, info, error);
    if (status != OPDOCK_OK) {
        node_destroy(made);
        return status;
    }
    *node = made;
    return OPDOCK_OK;
}

void node_destroy(Node *node) {
    if (node) {
        for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
            opdock_tensor_release(node->patterns[i]);
        }
        flat_close(node->call);
        free(node);
    }
}
