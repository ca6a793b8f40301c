/* Results in the caller's own memory, and what the caller is told about copies. */
#include "support.h"

/* ---- Outputs ------------------------------------------------------------------------------- */

/* A runtime gives each part of each of two outputs a tensor full of junk. */
typedef struct Runtime {
    OpdockTensor *parts[2][3];
    uint32_t declined; /* a bit for each part */
    void *instead;     /* is given for every part, unless it is NULL */
    int asked, doomed; /* the request with this number, counted from 1, fails */
    char trace[256];
} Runtime;

static OpdockTensor *junk(OpdockDType dtype, int32_t ndim, const int64_t *shape) {
    OpdockTensor *tensor = zeros(dtype, ndim, shape);
    if (VIEW(tensor)->count) {
        memset(VIEW(tensor)->data, 0x55, VIEW(tensor)->count * OPDOCK_DTYPE_BYTES(dtype));
    }
    return tensor;
}

static OpdockStatus allocate(void *context, uint32_t output, uint32_t part,
                             const OpdockArray *outline, void **data, OpdockError *failure) {
    Runtime *runtime = context;
    assert_true(!runtime->parts[output][part] && outline->device_type == OPDOCK_CPU);
    if (++runtime->asked == runtime->doomed) {
        *failure = (OpdockError){OPDOCK_NO_MEMORY, "the arena is full"};
        return OPDOCK_NO_MEMORY;
    }
    runtime->parts[output][part] = junk(outline->dtype, outline->ndim, outline->shape);
    if (!(runtime->declined >> part & 1)) {
        *data = runtime->instead ?: VIEW(runtime->parts[output][part])->data;
    }
    return OPDOCK_OK;
}

static void trace(void *context, const char *work, int32_t begins) {
    char *text = ((Runtime *)context)->trace;
    (void)sprintf(text + strlen(text), begins ? "%s(" : ")%s ", work);
}

static Call *in_runtime(Runtime *runtime, Call *call) {
    call->invocation.allocate = allocate;
    call->invocation.trace = trace;
    call->invocation.context = runtime;
    call->invocation.flags |= OPDOCK_ALLOW_FALLBACK;
    return call;
}

static const void *written; /* where the last kernel put its values */

static OpdockStatus copy_and_tell(const OpdockCall *call, OpResource *res) {
    OPDOCK_TRY(copy_forward(call, res));
    written = call->outputs[0]->data;
    return OPDOCK_OK;
}

/* Copies its input into an output that it first makes too large. */
static OpdockStatus copy_and_shrink(const OpdockCall *call, OpResource *res) {
    const MXTensor *x = call->inputs[0];
    MXTensor *y = call->outputs[0];
    const MXSparse *sparse = x->sparse;
    y->shape[0] = x->shape[0] + (sparse ? 0 : 99);
    OPDOCK_TRY(sparse ? res->alloc_sparse(res, y, sparse->nnz + 99) : res->alloc_dense(res, y));
    memcpy(y->data, x->data, x->count * sizeof(double));
    if (sparse) {
        const int64_t width = OPDOCK_DTYPE_BYTES(sparse->index_dtype);
        memcpy(y->sparse->indices, sparse->indices, sparse->nnz * width);
        if (sparse->indptr) {
            memcpy(y->sparse->indptr, sparse->indptr,
                   (x->shape[x->stype == OPDOCK_CSC] + 1) * width);
        }
    }
    y->shape[0] = x->shape[0];
    return sparse ? res->alloc_sparse(res, y, sparse->nnz) : res->alloc_dense(res, y);
}

static OpdockStatus forget_rows(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->shape[0] = OPDOCK_UNKNOWN;
    return OPDOCK_OK;
}

static OpdockStatus keep_storage(const OpdockCall *call, OpResource *res) {
    call->outputs[0]->stype = call->inputs[0]->stype;
    return OPDOCK_OK;
}

enum { SHARES, SHRINKS, FALLS_BACK, WAYS };

static OpdockBinding *copier(int way, uint32_t kernel_flags) {
    Unary *u = unary(way == FALLS_BACK ? "dense->dense" : "*->*",
                     way == SHRINKS ? copy_and_shrink : copy_and_tell);
    u->op.flags = OPDOCK_OP_ZERO_IS_ABSENT;
    u->op.inferShape = way == SHRINKS ? forget_rows : NULL;
    u->op.inferSType = keep_storage;
    u->kernel.flags = kernel_flags;
    return bind_op(&u->op, "");
}

/* Builds a tensor from nothing but what the runtime was given. */
static OpdockTensor *assemble(OpdockTensor *const *parts, const MXTensor *like) {
    if (!like->sparse) {
        return parts[OPDOCK_PART_VALUES];
    }
    const MXTensor *indices = VIEW(parts[OPDOCK_PART_INDICES]);
    const OpdockTensor *indptr = parts[OPDOCK_PART_INDPTR];
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = like->shape,
                                   .stype = like->stype,
                                   .index_dtype = indices->dtype,
                                   .count = indices->count,
                                   .indptr = indptr ? VIEW(indptr)->data : NULL,
                                   .indices = indices->data};
    OpdockTensor *tensor = NULL;
    OK(opdock_tensor_sparse(host, &entries, parts[OPDOCK_PART_VALUES], &tensor, &error));
    return keep(tensor);
}

static void each_part_is_asked_for_once_at_its_final_size(void **state) {
    static const uint32_t forms[] = {0, OPDOCK_ENTRIES_INDEX64, OPDOCK_ENTRIES_BORROW};
    for (int round = 0; round < 600; round++) {
        const OpdockStorage stype = round % 4;
        const int way = round / 4 % WAYS;
        OpdockTensor *x = stored_as(stype, random_matrix(random_below(6), random_below(5)),
                                    forms[random_below(3)]);
        Runtime runtime = {0};
        Call *call =
            in_runtime(&runtime, CALL(copier(way, random_below(2) ? OPDOCK_KERNEL_INDEX32 : 0), x));
        const MXTensor *y = VIEW(result(call));
        OpdockTensor *const *parts = runtime.parts[0];
        assert_int_equal(runtime.asked, stype > OPDOCK_ROW_SPARSE ? 3 : 1 + stype);
        EQUAL(assemble(parts, y), x);
        assert_int_equal(VIEW(parts[OPDOCK_PART_VALUES])->count, VIEW(x)->count);
        assert_true(!y->count || y->data == VIEW(parts[OPDOCK_PART_VALUES])->data);
        assert_true(way != SHARES || written == y->data);
        for (uint32_t part = OPDOCK_PART_INDPTR; part <= OPDOCK_PART_INDICES; part++) {
            const MXTensor *array = parts[part] ? VIEW(parts[part]) : NULL;
            assert_true(!array || array->dtype == OPDOCK_INT64);
            for (int64_t i = 0; array && i < array->count; i++) {
                opdock_set_index(array->data, array->dtype, i, -1);
            }
        }
        EQUAL(call->outputs[0], x); /* its pattern is not in the caller's memory */
    }
}

static void the_caller_may_decline_or_fail_each_request(void **state) {
    for (int way = 0; way < WAYS; way++) {
        OpdockTensor *x = stored_as(OPDOCK_CSR, MATRIX(2, 2, 1, 0, 2, 3), 0);
        OpdockBinding *binding = copier(way, 0);
        for (int doomed = 1; doomed <= 3; doomed++) {
            Runtime runtime = {.doomed = doomed};
            FAILS(forward(in_runtime(&runtime, CALL(binding, x))), OPDOCK_NO_MEMORY,
                  "of output 'y': the arena is full");
        }
        for (uint32_t declined = 0; declined < 8; declined++) {
            Runtime runtime = {.declined = declined};
            OpdockTensor *y = result(in_runtime(&runtime, CALL(binding, x)));
            EQUAL(y, x);
            assert_int_equal(runtime.asked, 3);
            assert_int_equal(VIEW(y)->data != VIEW(runtime.parts[0][0])->data, declined & 1);
        }
    }
}

static void unfit_memory_is_refused_before_it_is_written(void **state) {
    OpdockTensor *x = MATRIX(1, 2, 1, 2);
    double room[8];
    Runtime runtime = {.instead = (double *)VIEW(x)->data + 1};
    FAILS(forward(in_runtime(&runtime, CALL(copier(SHARES, 0), x))), OPDOCK_INVALID,
          "the caller's memory for the values of output 'y': it overlaps input 'x'");
    EQUAL(x, MATRIX(1, 2, 1, 2));
    runtime = (Runtime){.instead = (char *)room + 4};
    FAILS(forward(in_runtime(&runtime, CALL(copier(SHRINKS, 0), x))), OPDOCK_INVALID,
          "it is misaligned");
    runtime = (Runtime){.instead = room};
    FAILS(forward(in_runtime(&runtime, CALL(copier(SHARES, 0), stored_as(OPDOCK_CSR, x, 0)))),
          OPDOCK_INVALID, "indptr of output 'y': it overlaps the values of output 'y'");
}

static OpdockStatus share_each_pattern(const OpdockCall *call, OpResource *res) {
    OPDOCK_TRY(res->share_pattern(res, call->outputs[0], call->inputs[1]));
    return copy_forward(call, res);
}

static void memory_for_a_shared_pattern_is_never_outgrown(void **state) {
    static const OpdockArgDef inputs[] = {{.name = "x"}, {.name = "first"}};
    Unary *u = unary("csr,csr->csr", share_each_pattern);
    u->op.inputs = inputs;
    u->op.inputs_count = 2;
    OpdockBinding *binding = bind_op(&u->op, "");
    OpdockTensor *x = stored_as(OPDOCK_CSR, MATRIX(1, 3, 1, 0, 2), 0);
    Runtime runtime = {0};
    OpdockTensor *as_many = stored_as(OPDOCK_CSR, MATRIX(1, 3, 1, 1, 0), 0);
    EQUAL(result(in_runtime(&runtime, CALL(binding, x, as_many))), x);
    runtime = (Runtime){0};
    OpdockTensor *fewer = stored_as(OPDOCK_CSR, MATRIX(1, 3, 1, 0, 0), 0);
    FAILS(forward(in_runtime(&runtime, CALL(binding, x, fewer))), OPDOCK_UNSUPPORTED,
          "then gave it another size");
}

static void neither_a_given_output_nor_inference_asks(void **state) {
    Runtime runtime = {0};
    Call *call = in_runtime(&runtime, CALL(copier(SHARES, 0), MATRIX(1, 2, 1, 2)));
    OK(opdock_infer(call->binding, &call->invocation, &error));
    keep(call->outputs[0]);
    call->outputs[0] = MATRIX(1, 2, 0, 0);
    EQUAL(result(call), call->inputs[0]);
    assert_int_equal(runtime.asked, 0);
}

static OpdockStatus forget_rows_of_second(const OpdockCall *call, OpResource *res) {
    call->outputs[1]->shape[0] = OPDOCK_UNKNOWN;
    return OPDOCK_OK;
}

static int runs;

/* The second output stores one row, whose number does not fit 32 bits. */
static OpdockStatus copy_and_store_far_row(const OpdockCall *call, OpResource *res) {
    MXTensor *far = call->outputs[1];
    runs++;
    OPDOCK_TRY(copy_forward(call, res));
    far->shape[0] = INT64_C(1) << 40;
    OPDOCK_TRY(res->alloc_sparse(res, far, 1));
    opdock_set_index(far->sparse->indices, far->sparse->index_dtype, 0, INT64_C(1) << 39);
    opdock_set_value(far, 0, 7);
    return OPDOCK_OK;
}

static void a_second_run_with_wide_indices_asks_for_nothing_again(void **state) {
    static const OpdockArgDef outputs[] = {{.name = "y"}, {.name = "far"}};
    Unary *u = unary("*->*,row_sparse", copy_and_store_far_row);
    u->op.outputs = outputs;
    u->op.outputs_count = 2;
    u->op.inferShape = forget_rows_of_second;
    u->kernel.flags = OPDOCK_KERNEL_INDEX32;
    for (OpdockStorage stype = 0; stype < 4; stype++) {
        OpdockTensor *x = stored_as(stype, MATRIX(2, 1, 0, 5), 0);
        Runtime runtime = {0};
        runs = 0;
        const MXTensor *y = VIEW(result(in_runtime(&runtime, CALL(bind_op(&u->op, ""), x))));
        assert_int_equal(runs, 2);
        EQUAL(assemble(runtime.parts[0], y), x);
        assert_true(*(int64_t *)VIEW(runtime.parts[1][OPDOCK_PART_INDICES])->data == 1LL << 39);
    }
}

/* ---- Gradients ----------------------------------------------------------------------------- */

/* dx += dy, which shows that dx arrived zeroed. It serves as the curvature too. */
static OpdockStatus add_backward(const OpdockCall *call, OpResource *res) {
    const MXTensor *dx = call->input_grads[0];
    written = dx->data;
    for (int64_t i = 0; i < dx->count; i++) {
        opdock_set_value(dx, i, opdock_value(dx, i) + opdock_value(call->output_grads[0], i));
    }
    return OPDOCK_OK;
}

static Unary *identity(const char *signature) {
    Unary *u = unary(signature, copy_forward);
    u->op.flags = OPDOCK_OP_ZERO_IS_ABSENT;
    u->kernel.backward = u->kernel.curvature = add_backward;
    return u;
}

static OpdockTensor *junk_for_values(const OpdockTensor *tensor) {
    const MXTensor *view = VIEW(tensor);
    return view->sparse ? junk(view->dtype, view->stype == OPDOCK_ROW_SPARSE ? 2 : 1,
                               (int64_t[]){view->sparse->nnz, view->shape[1]})
                        : junk(view->dtype, view->ndim, view->shape);
}

static OpdockStatus backward_into(Call *call, const char *wanted, OpdockTensor *const *targets,
                                  OpdockTensor *const *tangents) {
    const uint8_t forms[] = {wanted[0] & 3, wanted[1] & 3}; /* digits, or the end */
    const OpdockGradients gradients = {.struct_size = sizeof gradients,
                                       .output_grads = call->output_grads,
                                       .wanted = forms,
                                       .input_grads = call->input_grads,
                                       .input_tangents = tangents,
                                       .targets = targets};
    OPDOCK_TRY(opdock_backward(call->binding, &call->invocation, &gradients, &error));
    keep(call->input_grads[0]);
    keep(call->input_grads[1]);
    return OPDOCK_OK;
}

static void a_target_gets_what_a_new_gradient_would(void **state) {
    static const uint32_t forms[] = {0, OPDOCK_ENTRIES_INDEX64, OPDOCK_ENTRIES_BORROW};
    for (int round = 0; round < 480; round++) {
        const bool fallback = round & 4;
        const int64_t rows = random_below(6);
        const int64_t columns = random_below(4);
        OpdockTensor *x =
            stored_as(round % 4, random_matrix(rows, columns), forms[random_below(3)]);
        Call *call = CALL(bind_op(&identity(fallback ? "dense->dense" : "*->*")->op, ""), x);
        call->invocation.flags = OPDOCK_ALLOW_FALLBACK;
        call->output_grads[0] = random_matrix(rows, columns);
        OK(forward(call) ?: backward(call, "1"));
        const OpdockTensor *expected = call->input_grads[0];
        OpdockTensor *target = junk_for_values(x);
        OK(backward_into(call, "1", &target, round & 8 ? &x : NULL));
        const MXTensor *dx = VIEW(call->input_grads[0]);
        EQUAL(call->input_grads[0], expected);
        assert_true(dx->stype == VIEW(x)->stype && dx->data == VIEW(target)->data);
        assert_true((fallback && dx->sparse) || written == dx->data);
    }
}

static void a_target_is_not_zeroed_for_a_kernel_that_writes_it_all(void **state) {
    Unary *u = identity("dense->dense");
    u->kernel.flags = OPDOCK_KERNEL_WRITES_GRADS;
    Call *call = CALL(bind_op(&u->op, ""), MATRIX(1, 2, 1, 2));
    OpdockTensor *target = MATRIX(1, 2, 10, 20);
    call->output_grads[0] = MATRIX(1, 2, 3, 4);
    OK(forward(call) ?: backward_into(call, "1", &target, NULL));
    EQUAL(target, MATRIX(1, 2, 13, 24));
    OK(backward_into(call, "1", &target, call->inputs)); /* a curvature always starts as zero */
    EQUAL(target, MATRIX(1, 2, 3, 4));
}

static OpdockStatus shorten_gradient(const OpdockCall *call, OpResource *res) {
    call->input_grads[0]->shape[1] = 1;
    return OPDOCK_OK;
}

static void unfit_targets_are_refused(void **state) {
    Unary *u = identity("dense->dense");
    u->input.flags |= OPDOCK_ARG_ROW_SPARSE_GRAD;
    Call *call = CALL(bind_op(&u->op, ""), MATRIX(1, 2, 1, 2));
    OpdockTensor *tangent = MATRIX(1, 2, 5, 6);
    OpdockTensor *fit = MATRIX(1, 2, 0, 0);
    call->output_grads[0] = MATRIX(1, 2, 3, 4);
    double room[4];
    const struct {
        OpdockTensor *target;
        const char *wanted, *message;
    } cases[] = {
        {MATRIX(2, 1, 0, 0), "1", "of 'x' must be 1x2 dense float64 on cpu:0, but it is 2x1"},
        {zeros(OPDOCK_FLOAT32, 2, (int64_t[]){1, 2}), "1", "but it is 1x2 dense float32"},
        {stored_as(OPDOCK_CSR, tangent, 0), "1", "but it is 1x2 csr"},
        {wrap(room, 1, 2, (int64_t[]){0, 16}, 0), "1", "is strided or misaligned"},
        {wrap(room, 1, 2, NULL, OPDOCK_ARRAY_READ_ONLY), "1", "is read-only"},
        {call->inputs[0], "1", "overlaps input 'x'"},
        {result(call), "1", "overlaps output 'y'"},
        {call->output_grads[0], "1", "overlaps the gradient of 'y'"},
        {tangent, "1", "overlaps the tangent of 'x'"},
        {fit, "0", "that gradient is not wanted"},
        {fit, "2", "the kernel sizes a row_sparse gradient"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        FAILS(backward_into(call, cases[i].wanted, &cases[i].target, &tangent), OPDOCK_INVALID,
              cases[i].message);
    }
    EQUAL(call->inputs[0], MATRIX(1, 2, 1, 2));

    u->kernel.backward = shorten_gradient;
    call = CALL(bind_op(&u->op, ""), tangent);
    FAILS(forward(call) ?: backward_into(call, "1", &fit, NULL), OPDOCK_BAD_PLUGIN,
          "the kernel changed");
    assert_int_equal(VIEW(fit)->shape[1], 2);

    call = CALL(bind_plugin(load_example("gemm"), ""), MATRIX(1, 1, 2), MATRIX(1, 1, 3));
    fit = MATRIX(1, 1, 0);
    FAILS(forward(call) ?: backward_into(call, "11", (OpdockTensor *[]){fit, fit}, NULL),
          OPDOCK_INVALID, "the gradient of 'b' overlaps the target for 'a'");
}

/* ---- Tracing ------------------------------------------------------------------------------- */

static void expect_trace(Runtime *runtime, OpdockStatus status, const char *expected) {
    OK(status);
    assert_string_equal(runtime->trace, expected);
    *runtime = (Runtime){0};
}

static Call *traced(Runtime *runtime, Call *call) {
    in_runtime(runtime, call)->invocation.allocate = NULL;
    return call;
}

static void each_copy_is_traced_and_nothing_else(void **state) {
    Runtime runtime = {0};
    OpdockBinding *any = bind_op(&identity("*->*")->op, "");
    OpdockTensor *dense = MATRIX(2, 2, 1, 0, 2, 3);
    OpdockTensor *turned = wrap(VIEW(dense)->data, 2, 2, (int64_t[]){8, 16}, 0);
    OpdockTensor *sparse = stored_as(OPDOCK_CSR, dense, 0);
    Call *call = traced(&runtime, CALL(any, dense));
    call->output_grads[0] = dense;
    expect_trace(&runtime, forward(call) ?: backward(call, "1"), "");
    call->output_grads[0] = turned;
    expect_trace(&runtime, backward(call, "1"), "copy()copy ");
    expect_trace(&runtime, forward(traced(&runtime, CALL(any, turned))), "copy()copy ");

    expect_trace(&runtime, forward(traced(&runtime, CALL(any, sparse))), "widen()widen ");
    call = traced(&runtime, CALL(any, sparse));
    call->output_grads[0] = dense;
    expect_trace(&runtime, forward(call) ?: backward(call, "1"), "project()project ");
    expect_trace(&runtime, forward(traced(&runtime, CALL(copier(FALLS_BACK, 0), sparse))),
                 "densify()densify sparsify()sparsify ");

    expect_trace(&runtime, forward(in_runtime(&runtime, CALL(any, dense))), "");
    expect_trace(&runtime, forward(in_runtime(&runtime, CALL(copier(SHRINKS, 0), dense))),
                 "copy()copy ");
}

static void a_caller_of_abi_1_0_has_no_callbacks(void **state) {
    Runtime runtime = {0};
    double numbers[] = {1, 2, 3, 4};
    Call *call =
        in_runtime(&runtime, CALL(copier(SHRINKS, 0), wrap(numbers, 2, 2, (int64_t[]){8, 16}, 0)));
    call->invocation.struct_size = offsetof(OpdockInvocation, trace);
    EQUAL(result(call), MATRIX(2, 2, 1, 3, 2, 4));
    assert_true(runtime.asked == 0 && !runtime.trace[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_part_is_asked_for_once_at_its_final_size),
        TEST(the_caller_may_decline_or_fail_each_request),
        TEST(unfit_memory_is_refused_before_it_is_written),
        TEST(memory_for_a_shared_pattern_is_never_outgrown),
        TEST(neither_a_given_output_nor_inference_asks),
        TEST(a_second_run_with_wide_indices_asks_for_nothing_again),
        TEST(a_target_gets_what_a_new_gradient_would),
        TEST(a_target_is_not_zeroed_for_a_kernel_that_writes_it_all),
        TEST(unfit_targets_are_refused),
        TEST(each_copy_is_traced_and_nothing_else),
        TEST(a_caller_of_abi_1_0_has_no_callbacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
