/* cuSPARSE's csr x dense in float32 with row-major operands, on the default stream, for speed.py.
 * Its workspace and its preprocessing are not timed. */
#include <cuda_runtime_api.h>
#include <cusparse.h>
#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

/* Sets up the product for algorithm 1, 2 or 3. False if cuSPARSE refuses that one. */
EXPORT bool peer_prepare(int number, int64_t size, int64_t nnz, int64_t width, int32_t *indptr,
                         int32_t *indices, float *values, float *x, float *y);
EXPORT bool peer_multiply(void);

static const float one = 1;
static const float zero = 0;

static cusparseHandle_t handle;
static cusparseSpMatDescr_t a;
static cusparseDnMatDescr_t b, c;
static cusparseSpMMAlg_t algorithm;
static void *workspace;

#define PRODUCT                                                                                    \
    handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, b, &zero, \
        c, CUDA_R_32F, algorithm

static void forget(void) {
    if (c) {
        (void)cusparseDestroySpMat(a);
        (void)cusparseDestroyDnMat(b);
        (void)cusparseDestroyDnMat(c);
    }
    (void)cudaFree(workspace);
    c = NULL;
    workspace = NULL;
}

bool peer_prepare(int number, int64_t size, int64_t nnz, int64_t width, int32_t *indptr,
                  int32_t *indices, float *values, float *x, float *y) {
    const cusparseSpMMAlg_t algorithms[] = {CUSPARSE_SPMM_CSR_ALG1, CUSPARSE_SPMM_CSR_ALG2,
                                            CUSPARSE_SPMM_CSR_ALG3};
    size_t bytes = 0;
    forget();
    algorithm = algorithms[number - 1];
    if ((!handle && cusparseCreate(&handle)) ||
        cusparseCreateCsr(&a, size, size, nnz, indptr, indices, values, CUSPARSE_INDEX_32I,
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F) ||
        cusparseCreateDnMat(&b, size, width, width, x, CUDA_R_32F, CUSPARSE_ORDER_ROW) ||
        cusparseCreateDnMat(&c, size, width, width, y, CUDA_R_32F, CUSPARSE_ORDER_ROW) ||
        cusparseSpMM_bufferSize(PRODUCT, &bytes) || cudaMalloc(&workspace, bytes + 1)) {
        return false;
    }
    (void)cusparseSpMM_preprocess(PRODUCT, workspace); /* which not every algorithm has */
    return peer_multiply();
}

bool peer_multiply(void) {
    return cusparseSpMM(PRODUCT, workspace) == CUSPARSE_STATUS_SUCCESS;
}
