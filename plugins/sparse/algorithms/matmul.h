/* dot, addmm and sampled_dot all take the product op(lhs) op(rhs) of their last two inputs, where
 * op transposes its matrix if an attribute says so. The kernels of both devices share this file. */
#pragma once

#include <opdock/plugin.h>

/* Each operator declares the attributes that it reads. */
typedef struct MatmulAttrs {
    bool transpose_a;
    bool transpose_b;
    int32_t forward_stype;
    double alpha;
    double beta;
} MatmulAttrs;

typedef struct Matmul {
    const MXTensor *lhs; /* A vector is one row, whatever transpose_a says. */
    const MXTensor *rhs; /* A vector is one column. */
    bool transpose_a;
    bool transpose_b;
    MXTensor *lhs_grad; /* A gradient is NULL unless backward must write it. */
    MXTensor *rhs_grad; /* This may be row_sparse for a dense rhs, and the kernel then sizes it. */
} Matmul;

Matmul matmul_of(const OpdockCall *call);

/* Checks the operands, and gives the output the shape of their product. */
OpdockHookFunction infer_matmul;
