/* Embeds the host: multiplies a sparse matrix by a vector, then asks for both gradients.
 *
 *   cc embed.c $(pkg-config --cflags --libs opdock) -o embed
 */
#include <stdio.h>

#include <opdock/host.h>

typedef struct Handles {
    OpdockHost *host;
    OpdockPlugin *sparse;
    OpdockBinding *dot;
    OpdockTensor *values, *inputs[2], *y, *dy, *gradients[2];
} Handles;

static OpdockStatus wrap_vector(OpdockHost *host, const double data[3], OpdockTensor **tensor,
                                OpdockError *error) {
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 1,
                               .shape = (int64_t[]){3},
                               .data = (void *)data,
                               .dtype = OPDOCK_FLOAT64,
                               .flags = OPDOCK_ARRAY_READ_ONLY};
    return opdock_tensor_wrap(host, &array, tensor, error);
}

static void print(const char *name, const OpdockTensor *tensor) {
    const MXTensor *view = opdock_tensor_view(tensor);
    printf("%s =", name);
    for (int64_t i = 0; i < view->count; i++) {
        printf(" %g", ((const double *)view->data)[i]);
    }
    printf("\n");
}

static OpdockStatus run(Handles *h, OpdockError *error) {
    static const double diagonal[] = {1, 2, 3};
    static const double ones[] = {1, 1, 1};
    static const int32_t places[] = {0, 1, 2};
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = (int64_t[]){3, 3},
                                   .stype = OPDOCK_CSR,
                                   .index_dtype = OPDOCK_INT32,
                                   .count = 3,
                                   .rows = places,
                                   .columns = places};
    OPDOCK_TRY(opdock_host_create(NULL, &h->host, error));
    OPDOCK_TRY(wrap_vector(h->host, diagonal, &h->values, error));
    OPDOCK_TRY(opdock_tensor_sparse(h->host, &entries, h->values, &h->inputs[0], error));
    OPDOCK_TRY(wrap_vector(h->host, ones, &h->inputs[1], error));

    OPDOCK_TRY(opdock_plugin_load(h->host, "sparse", &h->sparse, error));
    OPDOCK_TRY(
        opdock_bind(h->sparse, "dot", (const char *[]){"transpose_a=false"}, 1, &h->dot, error));
    OpdockInvocation call = {.struct_size = sizeof call,
                             .inputs = h->inputs,
                             .num_inputs = 2,
                             .outputs = &h->y,
                             .num_outputs = 1};
    OPDOCK_TRY(opdock_forward(h->dot, &call, error));
    print("A x", h->y);

    OPDOCK_TRY(wrap_vector(h->host, ones, &h->dy, error)); /* the loss is sum(A x) */
    const OpdockGradients gradients = {
        .struct_size = sizeof gradients,
        .output_grads = &h->dy,
        .wanted = (uint8_t[]){OPDOCK_GRAD_LIKE_INPUT, OPDOCK_GRAD_LIKE_INPUT},
        .input_grads = h->gradients};
    OPDOCK_TRY(opdock_backward(h->dot, &call, &gradients, error));
    print("dA", h->gradients[0]);
    print("dx", h->gradients[1]);
    return OPDOCK_OK;
}

int main(void) {
    Handles h = {0};
    OpdockError error;
    const OpdockStatus status = run(&h, &error);
    if (status != OPDOCK_OK) {
        (void)fprintf(stderr, "%s\n", error.message);
    }

    /* In any order, and NULL is fine. */
    opdock_host_release(h.host);
    opdock_plugin_release(h.sparse);
    opdock_binding_release(h.dot);
    OpdockTensor *tensors[] = {h.values, h.inputs[0],    h.inputs[1],   h.y,
                               h.dy,     h.gradients[0], h.gradients[1]};
    for (size_t i = 0; i < sizeof tensors / sizeof(OpdockTensor *); i++) {
        opdock_tensor_release(tensors[i]);
    }
    return status != OPDOCK_OK;
}
