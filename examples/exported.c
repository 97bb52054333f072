// Runs an exported Stream-K kernel on each M that it is given, with neither libtilewright nor
// NVRTC.
//
//   tilewright export -m 1..8192 -n 512 -k 2048 --layout nt --out-dtype f32 --arch sm_90a
//       --epilogue 'acc + bias[n]' --schedule split=stream-k --name linear -o .
//   cc exported.c linear.c -I/usr/local/cuda/include -l:libcuda.so.1 && ./a.out 1 77 8192
#include "gpu.h"
#include "linear.h"

// A's rows repeat, so that the host has few to multiply.
enum { MOST_M = 8192, N = 512, K = 2048, PERIOD = 61 };

static float a[PERIOD * K], w[N * K], bias[N], expected[PERIOD][N], out[MOST_M][N];

int main(int argc, char **argv) {
    open_gpu();
    linear_kernels *kernels = NULL;
    check(linear_load(&kernels));
    const size_t workspace_size = linear_workspace(kernels, NULL);
    void *workspace = gpu_allocate(workspace_size);

    void *gpu_a = gpu_allocate(sizeof(uint16_t[MOST_M][K]));
    fill_random(a, PERIOD * K);
    upload_bf16(gpu_a, a, PERIOD * K, MOST_M * K);
    linear_args args = {.a = {.data = gpu_a},
                        .b = {.data = random_array(w, N * K)},
                        .input1 = {.data = random_array(bias, N)},
                        .out = {.data = gpu_allocate(sizeof out)}};
    for (int i = 0; i < PERIOD; i++)
        for (int j = 0; j < N; j++)
            expected[i][j] = dot(&a[i * K], &w[j * K], K) + bias[j];

    int wrong = 0;
    for (int arg = 1; arg < argc; arg++) {
        args.m = strtol(argv[arg], NULL, 10);
        cuda(cuMemsetD8((uintptr_t)args.out.data, UINT8_MAX, sizeof out));
        check(linear_launch(kernels, &args, workspace, workspace_size, NULL));
        cuda(cuMemcpyDtoH(out, (uintptr_t)args.out.data, args.m * sizeof *out));
        for (int i = 0; i < args.m; i++)
            for (int j = 0; j < N; j++)
                wrong += out[i][j] != expected[i % PERIOD][j];
        printf("M %s: %zu bytes of workspace, %d wrong values\n", argv[arg],
               linear_workspace(kernels, &args), wrong);
    }
    linear_unload(kernels);
    return wrong != 0;
}
