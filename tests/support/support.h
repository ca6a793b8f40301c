/* For tests that call the host. Each TEST gets a new host, and whatever it makes through these
 * helpers is released after it. */
#ifndef OPDOCK_TESTS_SUPPORT_H
#define OPDOCK_TESTS_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <opdock/host.h>
#include <opdock/plugin.h>

#include <cmocka.h>
#undef fail /* OpResource has a field of that name */

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

extern OpdockHost *host;
extern OpdockError error;
extern char logged[4096]; /* one warning a line */

int set_up_host(void **state);
int tear_down_host(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up_host, tear_down_host)

void check_status(OpdockStatus status, OpdockStatus expected, const char *text, const char *file,
                  int line);
#define OK(expression) check_status(expression, OPDOCK_OK, "", __FILE__, __LINE__)
/* The message in `error` must contain `text`. */
#define FAILS(expression, code, text) check_status(expression, code, text, __FILE__, __LINE__)

/* qemu-user 7.2 dies when the child of a threaded process starts a thread. */
static inline void skip_if_emulated(void) {
    if (getenv("MESON_EXE_WRAPPER")) {
        skip();
    }
}

/* Returns a number that rises and falls with that of the open files. */
int count_descriptors(void);

/* Seeded anew for each test. */
int64_t random_below(int64_t limit);

/* ---- Tensors, float64 unless they say otherwise -------------------------------------------- */

OpdockTensor *keep(OpdockTensor *tensor);
OpdockTensor *zeros(OpdockDType dtype, int32_t ndim, const int64_t *shape);
OpdockTensor *matrix(int64_t rows, int64_t columns, const double *values);
#define MATRIX(rows, columns, ...) matrix(rows, columns, (const double[]){__VA_ARGS__})

/* Small whole numbers, of which about half are zero. */
OpdockTensor *random_matrix(int64_t rows, int64_t columns);

/* The entries (or rows) of a matrix that are not zero, with OpdockEntries.flags. */
OpdockTensor *stored_as(OpdockStorage stype, const OpdockTensor *dense, uint32_t flags);

/* A matrix in the caller's memory; `strides` may be NULL. */
OpdockTensor *wrap(void *data, int64_t rows, int64_t columns, const int64_t *strides,
                   uint32_t flags);

/* Element (i, j) of a matrix of any storage type, found by a plain search. */
double element(const OpdockTensor *tensor, int64_t i, int64_t j);

void check_equal(const OpdockTensor *actual, const OpdockTensor *expected, const char *file,
                 int line);
#define EQUAL(actual, expected) check_equal(actual, expected, __FILE__, __LINE__)

#define VIEW(tensor) opdock_tensor_view(tensor)

/* ---- Plugins and calls --------------------------------------------------------------------- */

OpdockPlugin *load_example(const char *name);

/* Registers a plugin named "test" with one operator; `plugin` may be NULL. */
OpdockStatus try_register(const OpdockOpDef *op, OpdockPlugin **plugin);

/* Binds a plugin's first operator to attributes separated by spaces; `binding` may be NULL. */
OpdockStatus try_bind(OpdockPlugin *plugin, const char *attrs, OpdockBinding **binding);
OpdockStatus try_bind_named(OpdockPlugin *plugin, const char *name, const char *attrs,
                            OpdockBinding **binding);
OpdockBinding *bind_plugin(OpdockPlugin *plugin, const char *attrs);
OpdockBinding *bind_op(const OpdockOpDef *op, const char *attrs);

/* An operator y = f(x) with one kernel, to be changed as a test needs. x is differentiable. */
typedef struct Unary {
    OpdockOpDef op;
    OpdockKernelDef kernel;
    OpdockArgDef input, output;
} Unary;
Unary *unary(const char *signature, OpdockHook forward);

/* Copies the first input's values to the first output, giving it the same pattern. */
OpdockStatus copy_forward(const OpdockCall *call, OpResource *res);

typedef struct Call {
    OpdockBinding *binding;
    OpdockInvocation invocation;
    OpdockTensor *inputs[6], *outputs[6], *output_grads[6], *input_grads[6];
} Call;

Call *call_with(OpdockBinding *binding, uint32_t count, OpdockTensor *const *inputs);
#define CALL(binding, ...)                                                                         \
    call_with(binding, sizeof((OpdockTensor *[]){__VA_ARGS__}) / sizeof(OpdockTensor *),           \
              (OpdockTensor *[]){__VA_ARGS__})

OpdockStatus forward(Call *call);
/* `wanted` has a digit for each input: its OPDOCK_GRAD_ form. */
OpdockStatus backward(Call *call, const char *wanted);

/* The first output of a forward that must succeed. */
OpdockTensor *result(Call *call);

#endif
