#include "input_types.h"

#include "samples/values.h"

#define MAX_SUBSETS 256
#define ANY_STORAGE (-1)

/* Text that cannot keep its dtype takes the first of these that the operator allows. */
static const OpdockDType usual_dtypes[] = {OPDOCK_FLOAT64, OPDOCK_FLOAT32, OPDOCK_INT64,
                                           OPDOCK_INT32,   OPDOCK_BOOL,    OPDOCK_UINT8};

/* Asks opdock_kernel_allows() of all kernels together. */
static uint32_t op_allows(const OpdockOpDef *op, uint32_t input, OpdockStorage stype,
                          OpdockDType dtype) {
    uint32_t answers = 0;
    for (uint32_t k = 0; k < op->kernels_count; k++) {
        for (OpdockStorage each = 0; opdock_storage_name(each); each++) {
            if (stype == each || stype == ANY_STORAGE) {
                answers |= opdock_kernel_allows(OPDOCK_AT(op, kernels, k), OPDOCK_INPUT, input,
                                                each, dtype);
            }
        }
    }
    return answers;
}

/* A graph holds no values, and nor does an input with integer types of its own, such as ids. */
static bool holds_values(const OpdockOpDef *op, uint32_t input) {
    bool holds = false;
    for (int i = 0; i < COUNT_OF(usual_dtypes); i++) {
        const uint32_t answers = op_allows(op, input, ANY_STORAGE, usual_dtypes[i]);
        holds |= (dtype_is_whole(usual_dtypes[i]) ? answers & OPDOCK_SHARED_DTYPE : answers) != 0;
    }
    return holds && !(OPDOCK_AT(op, inputs, input)->flags & OPDOCK_ARG_GRAPH);
}

/* Each of integers, reals and complex numbers can stand for those before it. */
static int generality(OpdockDType dtype) {
    return dtype_is_whole(dtype) ? 0 : dtype_kind(dtype) == KIND_COMPLEX ? 2 : 1;
}

static OpdockDType natural_dtype(const Contents *file) {
    return file->is_pattern ? OPDOCK_FLOAT64 : file->dtype;
}

/* Returns the dtype that values from text follow. Floats go before integers, and binary files
 * before text. */
static OpdockDType leading_dtype(const OpdockOpDef *op, const Contents *files) {
    OpdockDType leader = 0;
    int best = -1;
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const int rank = 2 * !dtype_is_whole(files[i].dtype) + !files[i].is_text;
        if (files[i].dtype && holds_values(op, i) && rank > best) {
            leader = natural_dtype(&files[i]);
            best = rank;
        }
    }
    return leader;
}

/* `leader` is 0 for ids. They may be written as reals, which the cast then proves to be whole. */
static OpdockDType dtype_for_text(const OpdockOpDef *op, uint32_t input, const Contents *file,
                                  OpdockDType leader) {
    const OpdockDType preferred[] = {leader, natural_dtype(file)};
    for (int i = !leader; i < COUNT_OF(preferred) + COUNT_OF(usual_dtypes); i++) {
        const OpdockDType dtype =
            i < COUNT_OF(preferred) ? preferred[i] : usual_dtypes[i - COUNT_OF(preferred)];
        if ((!leader || generality(dtype) >= generality(file->dtype)) &&
            op_allows(op, input, ANY_STORAGE, dtype)) {
            return dtype;
        }
    }
    return natural_dtype(file);
}

void choose_dtypes(const OpdockOpDef *op, const Contents *files, OpdockDType forced,
                   OpdockDType *dtypes) {
    const OpdockDType leader = leading_dtype(op, files);
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        const bool has_values = files[i].dtype && holds_values(op, i);
        if (forced && has_values) {
            dtypes[i] = forced;
        } else if (files[i].is_text) {
            dtypes[i] = dtype_for_text(op, i, &files[i], has_values ? leader : 0);
        } else {
            dtypes[i] = files[i].dtype;
        }
    }
}

static bool takes_storage(const OpdockOpDef *op, uint32_t input, OpdockStorage stype) {
    bool takes = false;
    for (int i = 0; i < COUNT_OF(usual_dtypes); i++) {
        takes |= op_allows(op, input, stype, usual_dtypes[i]) != 0;
    }
    return takes;
}

OpdockStorage choose_storage(const OpdockOpDef *op, uint32_t input, const Contents *file) {
    const OpdockStorage choices[] = {file->stype, OPDOCK_CSR, OPDOCK_CSC, OPDOCK_ROW_SPARSE};
    for (int i = 0; file->stype != OPDOCK_DENSE && i < COUNT_OF(choices); i++) {
        if (takes_storage(op, input, choices[i])) {
            return choices[i];
        }
    }
    return file->stype;
}

/* ---- Columns as vectors -------------------------------------------------------------------- */

static void release_owner(void *tensor) {
    opdock_tensor_release(tensor);
}

static OpdockStatus vector_of(OpdockHost *host, OpdockTensor *column, OpdockTensor **vector,
                              OpdockError *error) {
    const MXTensor *view = opdock_tensor_view(column);
    const OpdockArray array = {.struct_size = sizeof array,
                               .ndim = 1,
                               .shape = view->shape,
                               .data = view->data,
                               .dtype = view->dtype,
                               .release = release_owner,
                               .owner = column};
    OPDOCK_TRY(opdock_tensor_wrap(host, &array, vector, error));
    opdock_tensor_retain(column);
    return OPDOCK_OK;
}

static bool inference_takes(OpdockBinding *binding, OpdockTensor *const *given,
                            OpdockTensor *const *vectors, uint64_t chosen) {
    const OpdockOpDef *op = opdock_binding_op(binding);
    OpdockTensor *inputs[OPDOCK_MAX_ARGS];
    OpdockTensor *outputs[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; i < op->inputs_count; i++) {
        inputs[i] = chosen >> i & 1 ? vectors[i] : given[i];
    }
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .flags = OPDOCK_ALLOW_FALLBACK,
                                   .inputs = inputs,
                                   .num_inputs = op->inputs_count,
                                   .outputs = outputs,
                                   .num_outputs = op->outputs_count};
    const OpdockStatus status = opdock_infer(binding, &invocation, NULL);
    release_tensors(outputs);
    return status == OPDOCK_OK;
}

OpdockStatus take_columns_as_vectors(OpdockHost *host, OpdockBinding *binding,
                                     OpdockTensor **inputs, uint64_t columns, OpdockError *error) {
    OpdockTensor *vectors[OPDOCK_MAX_ARGS] = {0};
    OpdockStatus status = OPDOCK_OK;
    for (int i = 0; i < OPDOCK_MAX_ARGS && status == OPDOCK_OK; i++) {
        status = columns >> i & 1 ? vector_of(host, inputs[i], &vectors[i], error) : OPDOCK_OK;
    }
    /* This goes through the subsets of `columns`. It starts with none, and ends there if all fail.
     */
    uint64_t chosen = 0;
    for (int tried = 1;
         columns && status == OPDOCK_OK && !inference_takes(binding, inputs, vectors, chosen);
         tried++) {
        chosen = tried < MAX_SUBSETS ? (chosen - columns) & columns : 0;
        if (!chosen) {
            break;
        }
    }
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        if (chosen >> i & 1) {
            opdock_tensor_release(inputs[i]);
            inputs[i] = opdock_tensor_retain(vectors[i]);
        }
    }
    release_tensors(vectors);
    return status;
}
