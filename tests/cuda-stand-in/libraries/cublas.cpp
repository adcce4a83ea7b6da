// cuBLAS as its reference describes it: column-major, with C = alpha op(A) op(B) + beta C.
#include <cublas_v2.h>

#include <algorithm>

#include "library.h"

using namespace stand_in;

namespace {

constexpr int INVALID = CUBLAS_STATUS_INVALID_VALUE;

struct Blas {
    Context* context;
    CUstream stream = nullptr;
    cublasMath_t math = CUBLAS_DEFAULT_MATH;
    // Without the caller's workspace the library takes its own, off the caller's books.
    bool has_workspace = false;
    Buffer workspace{};
};

using Blases = Handles<cublasHandle_t, Blas, CUBLAS_STATUS_NOT_INITIALIZED>;

// op(X), of `rows` by `columns`.
struct Matrix {
    const float* values;
    int rows, columns, leading;
    bool is_transposed;

    float at(size_t row, size_t column) const {
        return is_transposed ? values[column + row * leading] : values[row + column * leading];
    }

    Buffer checked() const {
        size_t stored_rows = is_transposed ? columns : rows, stored_columns = is_transposed ? rows : columns;
        require(leading >= std::max<int>(1, stored_rows), "a leading dimension is less than the rows", INVALID);
        if (rows == 0 || columns == 0) return {values, 0};
        return {values, ((stored_columns - 1) * leading + stored_rows) * sizeof(float)};
    }
};

bool transposes(cublasOperation_t operation) {
    require(unsigned(operation) <= CUBLAS_OP_C, "an operation is none of N, T and C", INVALID);
    return operation != CUBLAS_OP_N;
}

}  // namespace

#define ENTER_CUBLAS(...) ENTER_AS(cublasStatus_t, __VA_ARGS__)

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
    ENTER_CUBLAS({
        *value = type == MAJOR_VERSION ? CUBLAS_VER_MAJOR : type == MINOR_VERSION ? CUBLAS_VER_MINOR : CUBLAS_VER_PATCH;
    });
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    ENTER_CUBLAS({
        charge(current_context().card, HANDLE_BYTES, CUBLAS_STATUS_ALLOC_FAILED);
        *handle = Blases::add({&current_context()});
    });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    ENTER_CUBLAS({
        Context* context = Blases::remove(handle)->context;
        refund(context->card, HANDLE_BYTES);
        require_context(context, CUBLAS_STATUS_INTERNAL_ERROR);
        finish_work(*context);
    });
}

// Setting the stream also discards the caller's workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    ENTER_CUBLAS({
        Blas& blas = *Blases::get(handle);
        blas = {blas.context, stream, blas.math};
    });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
    ENTER_CUBLAS({
        require(uintptr_t(workspace) % 256 == 0, "the workspace is not aligned to 256 bytes", INVALID);
        Blas& blas = *Blases::get(handle);
        blas.has_workspace = workspace != nullptr;
        blas.workspace = {workspace, bytes};
    });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
    ENTER_CUBLAS({
        require(math == CUBLAS_DEFAULT_MATH || math == CUBLAS_PEDANTIC_MATH || math == CUBLAS_TF32_TENSOR_OP_MATH,
                "this math mode is not modelled", INVALID);
        Blases::get(handle)->math = math;
    });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                           int k, const float* alpha, const float* A, int lda, const float* B, int ldb,
                           const float* beta, float* C, int ldc) {
    ENTER_CUBLAS({
        Blas blas = *Blases::get(handle);
        require_context(blas.context, CUBLAS_STATUS_EXECUTION_FAILED);
        require(m >= 0 && n >= 0 && k >= 0, "a size is negative", INVALID);
        Matrix a{A, m, k, lda, transposes(transa)}, b{B, k, n, ldb, transposes(transb)}, c{C, m, n, ldc, false};
        check_buffers({a.checked(), b.checked()}, c.checked(), blas.workspace, INVALID);
        if (!blas.has_workspace) ++counter("products off the books");
        bool is_tf32 = has_tf32() && blas.math == CUBLAS_TF32_TENSOR_OP_MATH;
        counter("tf32 calls") += is_tf32;
        enqueue(blas.stream, [=, alpha = *alpha, beta = *beta] {
            scribble_on(blas.workspace);
            for (size_t column = 0; column < size_t(n); ++column) {
                for (size_t row = 0; row < size_t(m); ++row) {
                    float sum = 0;
                    for (int inner = 0; inner < k; ++inner) {
                        float left = a.at(row, inner), right = b.at(inner, column);
                        sum += is_tf32 ? to_tf32(left) * to_tf32(right) : left * right;
                    }
                    blend(C[row + column * ldc], alpha, sum, beta);
                }
            }
        });
    });
}
