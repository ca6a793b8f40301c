/* cuSPARSE's csr x dense in float32 with row-major operands, on the default stream, for speed.py.
 * Its workspace and its preprocessing are not timed. */
#define DISABLE_CUSPARSE_DEPRECATED
#include <cuda_runtime_api.h>
#include <cusparse.h>
#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

/* Sets up the product for SpMM's algorithm 1, 2 or 3, or as 4 and 5, for SpMV's 1 and 2. False if
 * cuSPARSE refuses that one. */
EXPORT bool peer_prepare(int number, int64_t size, int64_t nnz, int64_t width, int32_t *indptr,
                         int32_t *indices, float *values, float *x, float *y);
EXPORT bool peer_multiply(void);

static const float one = 1;
static const float zero = 0;

static cusparseHandle_t handle;
static cusparseSpMatDescr_t a;
static cusparseDnMatDescr_t b, c;
static cusparseDnVecDescr_t u, v;
static int chosen;
static void *workspace;

static const cusparseSpMMAlg_t by_matrix[] = {CUSPARSE_SPMM_CSR_ALG1, CUSPARSE_SPMM_CSR_ALG2,
                                              CUSPARSE_SPMM_CSR_ALG3};
static const cusparseSpMVAlg_t by_vector[] = {CUSPARSE_SPMV_CSR_ALG1, CUSPARSE_SPMV_CSR_ALG2};

#define PLAIN CUSPARSE_OPERATION_NON_TRANSPOSE
#define STEP(suffix, last)                                                                         \
    (chosen <= 3 ? cusparseSpMM##suffix(handle, PLAIN, PLAIN, &one, a, b, &zero, c, CUDA_R_32F,    \
                                        by_matrix[chosen - 1], last)                               \
                 : cusparseSpMV##suffix(handle, PLAIN, &one, a, u, &zero, v, CUDA_R_32F,           \
                                        by_vector[chosen - 4], last))

static void forget(void) {
    if (v) {
        (void)cusparseDestroySpMat(a);
        (void)cusparseDestroyDnMat(b);
        (void)cusparseDestroyDnMat(c);
        (void)cusparseDestroyDnVec(u);
        (void)cusparseDestroyDnVec(v);
    }
    (void)cudaFree(workspace);
    v = NULL;
    workspace = NULL;
}

bool peer_prepare(int number, int64_t size, int64_t nnz, int64_t width, int32_t *indptr,
                  int32_t *indices, float *values, float *x, float *y) {
    size_t bytes = 0;
    forget();
    chosen = number;
    if ((!handle && cusparseCreate(&handle)) ||
        cusparseCreateCsr(&a, size, size, nnz, indptr, indices, values, CUSPARSE_INDEX_32I,
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F) ||
        cusparseCreateDnMat(&b, size, width, width, x, CUDA_R_32F, CUSPARSE_ORDER_ROW) ||
        cusparseCreateDnMat(&c, size, width, width, y, CUDA_R_32F, CUSPARSE_ORDER_ROW) ||
        cusparseCreateDnVec(&u, size, x, CUDA_R_32F) ||
        cusparseCreateDnVec(&v, size, y, CUDA_R_32F) || STEP(_bufferSize, &bytes) ||
        cudaMalloc(&workspace, bytes + 1)) {
        return false;
    }
    (void)STEP(_preprocess, workspace); /* which not every algorithm has */
    return peer_multiply();
}

bool peer_multiply(void) {
    return STEP(, workspace) == CUSPARSE_STATUS_SUCCESS;
}
