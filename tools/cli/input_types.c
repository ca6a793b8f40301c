#include "input_types.h"

#include "io/element.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define ANY_STORAGE (-1)

/* What text may become if it cannot keep its dtype, best first. */
static const OpdockDType usual_dtypes[] = {OPDOCK_FLOAT64, OPDOCK_FLOAT32, OPDOCK_INT64,
                                           OPDOCK_INT32,   OPDOCK_BOOL,    OPDOCK_UINT8};

/* opdock_kernel_allows() for all kernels together. */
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

/* False for a graph, and for an input that has integer types of its own, such as ids. */
static bool holds_values(const OpdockOpDef *op, uint32_t input) {
    bool holds = false;
    for (size_t i = 0; i < LENGTH(usual_dtypes); i++) {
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

/* The dtype that values from text should follow: floats lead integers, and binary files text. */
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
    for (size_t i = !leader; i < LENGTH(preferred) + LENGTH(usual_dtypes); i++) {
        const OpdockDType dtype =
            i < LENGTH(preferred) ? preferred[i] : usual_dtypes[i - LENGTH(preferred)];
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
    for (size_t i = 0; i < LENGTH(usual_dtypes); i++) {
        takes |= op_allows(op, input, stype, usual_dtypes[i]) != 0;
    }
    return takes;
}

OpdockStorage choose_storage(const OpdockOpDef *op, uint32_t input, const Contents *file) {
    const OpdockStorage choices[] = {file->stype, OPDOCK_CSR, OPDOCK_CSC, OPDOCK_ROW_SPARSE};
    for (size_t i = 0; file->stype != OPDOCK_DENSE && i < LENGTH(choices); i++) {
        if (takes_storage(op, input, choices[i])) {
            return choices[i];
        }
    }
    return file->stype;
}
