// Runs gemm.cu and chain.cu, checks every element against cuBLAS, and times them beside it.
#include <cublas_v2.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "chain.cu"
#include "gemm.cu"

#define CHECK(call) require((call) == 0, #call)

static void require(bool succeeded, const char *what) {
    if (!succeeded) {
        fprintf(stderr, "%s failed; CUDA says: %s\n", what, cudaGetErrorString(cudaGetLastError()));
        exit(1);
    }
}

// Full of NaN.
template <typename T> static T *new_matrix(size_t count) {
    T *matrix;
    CHECK(cudaMalloc(&matrix, count * sizeof(T)));
    CHECK(cudaMemset(matrix, 0xFF, count * sizeof(T)));
    return matrix;
}

template <typename T> static T *random_matrix(size_t count, double deviation) {
    static std::mt19937 generator;
    std::normal_distribution<double> normal(0, deviation);
    std::vector<T> values(count);
    for (T &value : values)
        value = T(normal(generator));
    T *matrix = new_matrix<T>(count);
    CHECK(cudaMemcpy(matrix, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    return matrix;
}

template <typename T> static void compare(const T *ours, const T *theirs, size_t count, T bound) {
    std::vector<T> a(count);
    std::vector<T> b(count);
    CHECK(cudaMemcpy(a.data(), ours, count * sizeof(T), cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpy(b.data(), theirs, count * sizeof(T), cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < count; i++)
        require(std::abs(a[i] - b[i]) <= bound, "the comparison with cuBLAS");
}

template <typename Launch> static float milliseconds(Launch launch) {
    const int repeats = 5;
    cudaEvent_t start;
    cudaEvent_t end;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&end));
    launch();
    CHECK(cudaEventRecord(start));
    for (int i = 0; i < repeats; i++)
        launch();
    CHECK(cudaEventRecord(end));
    CHECK(cudaEventSynchronize(end));
    CHECK(cudaPeekAtLastError());
    float elapsed;
    CHECK(cudaEventElapsedTime(&elapsed, start, end));
    return elapsed / repeats;
}

// In turns, so that both meet the same clock speed.
template <typename Ours, typename Theirs>
static void race(const char *title, double flops, Ours ours, Theirs theirs) {
    const int rounds = 7;
    float times[2][rounds];
    for (int round = 0; round < rounds; round++) {
        times[0][round] = milliseconds(ours);
        times[1][round] = milliseconds(theirs);
    }
    double rates[2];
    for (int i = 0; i < 2; i++) {
        std::sort(times[i], times[i] + rounds);
        rates[i] = flops / times[i][rounds / 2] / 1e9;
    }
    printf("%s: %.1f TFLOP/s, cuBLAS %.1f, ratio %.2f\n", title, rates[0], rates[1],
           rates[0] / rates[1]);
}

static void run_gemm(cublasHandle_t cublas) {
    const int size = 5000;
    const size_t count = (size_t)size * size;
    const double *a = random_matrix<double>(count, 1);
    const double *b = random_matrix<double>(count, 1);
    const Gemm g = {a, b, new_matrix<double>(count), size, size, size};
    double *expected = new_matrix<double>(count);
    const int blocks = (size + mm_TILE_M - 1) / mm_TILE_M * ((size + mm_TILE_N - 1) / mm_TILE_N);
    const double one = 1;
    const double zero = 0;
    CHECK(
        cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, GEMM_SHARED_BYTES));
    race(
        "f64 GEMM, 5000 cubed", 2.0 * count * size,
        [&] { gemm<<<blocks, mm_THREADS, GEMM_SHARED_BYTES>>>(g); },
        [&] {
            CHECK(cublasDgemm(cublas, CUBLAS_OP_T, CUBLAS_OP_N, size, size, size, &one, b, size, a,
                              size, &zero, expected, size));
        });
    compare(g.c, expected, count, 1e-10);
}

static __global__ void relu(half2 *pairs) {
    half2 *pair = pairs + blockIdx.x * blockDim.x + threadIdx.x;
    *pair = __hmax2(*pair, __float2half2_rn(0));
}

// C = A B, all row-major.
static void multiply(cublasHandle_t cublas, const void *a, const void *b, void *c,
                     cudaDataType c_type, int m, int n, int k) {
    const float one = 1;
    const float zero = 0;
    CHECK(cublasGemmEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, CUDA_R_16F, n, a,
                       CUDA_R_16F, k, &zero, c, c_type, n, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
}

static void run_chain(cublasHandle_t cublas) {
    const int rows = 131072;
    const int width = 128;
    const int hidden = 512;
    const int relu_threads = 256;
    const Chain c = {(up_element *)random_matrix<half>(rows * width, 1),
                     (up_element *)random_matrix<half>(width * hidden, 1 / std::sqrt(width)),
                     (down_element *)random_matrix<half>(hidden * width, 1 / std::sqrt(hidden)),
                     new_matrix<float>(rows * width),
                     rows,
                     width,
                     hidden};
    half2 *h = new_matrix<half2>(rows * hidden / 2);
    float *expected = new_matrix<float>(rows * width);
    CHECK(cudaFuncSetAttribute(chain, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               CHAIN_SHARED_BYTES));
    race(
        "f16 MLP, 131072 rows of 128 through 512", 4.0 * rows * width * hidden,
        [&] { chain<<<rows / up_TILE_M, up_THREADS, CHAIN_SHARED_BYTES>>>(c); },
        [&] {
            multiply(cublas, c.x, c.u, h, CUDA_R_16F, rows, hidden, width);
            relu<<<rows * hidden / 2 / relu_threads, relu_threads>>>(h);
            multiply(cublas, h, c.v, expected, CUDA_R_32F, rows, width, hidden);
        });
    // A hidden value may round the other way.
    compare(c.y, expected, rows * width, 4e-3F);
}

int main() {
    cublasHandle_t cublas;
    CHECK(cublasCreate(&cublas));
    run_gemm(cublas);
    run_chain(cublas);
    puts("Both agree with cuBLAS.");
    return 0;
}
