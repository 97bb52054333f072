// For latency.py: the host time of a warm C call, beside the driver's own for the same launches.
// Usage: bench_launch [CALLS_IN_A_BURST BURSTS LARGEST_M]
#include "cuda/loader.h"
#include "cuda/nvrtc.h"
#include "runtime/variant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SMALL = 64, WIDE = 512, MOST_SHAPES = 40, MOST_BURSTS = 101, MOST_ATTRIBUTES = 4 };
enum { BF16_BYTES = 2, WORKSPACE_BYTES = 16 << 20, MOVE_BYTES = 1024 };

// The emulator's kernels are declared by a macro, and take one argument.
static const char EMPTY_SOURCE[] = "#ifdef KERNEL\n"
                                   "KERNEL(empty, int, 32, 1) { (void)params; }\n"
                                   "#else\n"
                                   "extern \"C\" __global__ void empty() {}\n"
                                   "#endif\n";

// What the library handed to cuLaunchKernelEx.
typedef struct {
    Params params;
    CudaLaunchConfig config;
    CudaLaunchAttribute attributes[MOST_ATTRIBUTES];
    void *function;
} Recording;

// Products that are called in turn, and the launches that each makes.
typedef struct {
    int count;
    int64_t rows[MOST_SHAPES];
    int64_t shape[2]; // of A and the result
    int64_t b_shape[2];
    int64_t b_strides[2];
    tw_tensor a;
    tw_tensor b;
    tw_tensor out;
    tw_call call;
    tw_kernels *kernels;
    int ends[MOST_SHAPES + 1]; // of each product's recordings, from 1 on
    Recording recordings[2 * MOST_SHAPES];
} Products;

static tw_error error;
static void *stream;
static void *empty_kernel;
static Products fixed;
static Products changing;
static LaunchDriver real_driver;
static Recording *next_recording;

static void require(tw_status status) {
    if (status == TW_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void require_driver(unsigned result) {
    require(cuda_check((int)result, "a call of the driver", &error));
}

// ---- The contenders. Each makes call number `turn` ----

static const tw_call *call_for(Products *products, int turn) {
    products->shape[0] = products->rows[turn % products->count];
    return &products->call;
}

static void by_tw_launch(Products *products, int turn) {
    require(tw_launch(products->kernels, call_for(products, turn), &error));
}

static void by_tw_matmul(Products *products, int turn) {
    require(tw_matmul(call_for(products, turn), NULL, &error));
}

// As from layer to layer of a model: no operand is where it was.
static void by_moved_operands(Products *products, int turn) {
    tw_tensor tensors[] = {products->a, products->b, products->out};
    tw_call call = *call_for(products, turn);
    for (int i = 0; i < 3; i++)
        tensors[i].data = (char *)tensors[i].data + (turn % 2 ? MOVE_BYTES : 0);
    call.a = &tensors[0];
    call.b = &tensors[1];
    call.out = &tensors[2];
    require(tw_launch(products->kernels, &call, &error));
}

static void by_new_size(Products *products, int turn) {
    static int64_t calls;
    (void)turn;
    products->shape[0] = 1 + calls++ % products->rows[0];
    require(tw_launch(products->kernels, &products->call, &error));
}

static void by_replay(Products *products, int turn) {
    const int *ends = &products->ends[turn % products->count];
    for (Recording *r = products->recordings + ends[0]; r < products->recordings + ends[1]; r++) {
        void *params = &r->params;
        require_driver((unsigned)real_driver.launch(&r->config, r->function, &params, NULL));
    }
}

static void by_empty_kernel(Products *products, int turn) {
    (void)products;
    const CudaLaunchConfig config = {.grid = {1, 1, 1}, .block = {1, 1, 1}, .stream = stream};
    void *unread = &turn;
    require_driver((unsigned)real_driver.launch(&config, empty_kernel, &unread, NULL));
}

// ---- Preparing ----

static int record(const CudaLaunchConfig *config, void *function, void **params, void **extra) {
    Recording *recording = next_recording++;
    recording->params = *(const Params *)params[0];
    recording->config = *config;
    recording->config.attributes = memcpy(recording->attributes, config->attributes,
                                          config->attribute_count * sizeof *config->attributes);
    recording->function = function;
    return real_driver.launch(config, function, params, extra);
}

static void *zeros(int64_t bytes) {
    unsigned long long address = 0;
    bytes += MOVE_BYTES;
    require_driver(cuda.cuMemAlloc_v2(&address, (size_t)bytes));
    require_driver(cuda.cuMemsetD8_v2(address, 0, (size_t)bytes));
    return (void *)(uintptr_t)address;
}

// x @ w.T for a square w, and `count` values of M from `largest` down to 1, most of them small.
static void prepare(Products *p, int64_t side, int64_t largest, int count) {
    p->count = count;
    for (int i = 0; i < count; i++)
        p->rows[i] = 1 + (largest - 1) / (1 + (int64_t)i * i);
    p->shape[1] = p->b_shape[0] = p->b_shape[1] = p->b_strides[1] = side;
    p->b_strides[0] = 1;
    p->a = (tw_tensor){zeros(largest * side * BF16_BYTES), TW_BF16, 2, p->shape, NULL, TW_CUDA(0)};
    p->b = p->out = p->a;
    p->b.data = zeros(side * side * BF16_BYTES);
    p->b.shape = p->b_shape;
    p->b.strides = p->b_strides;
    p->out.data = zeros(largest * side * BF16_BYTES);
    p->call = (tw_call){.size = sizeof(tw_call),
                        .a = &p->a,
                        .b = &p->b,
                        .out = &p->out,
                        .stream = stream,
                        .workspace = zeros(WORKSPACE_BYTES),
                        .workspace_size = WORKSPACE_BYTES};
    const tw_options options = {.size = sizeof options, .m = {count > 1 ? 1 : largest, largest}};
    require(tw_compile(call_for(p, 0), &options, &p->kernels, &error));

    cuda_launch_driver.launch = record;
    next_recording = p->recordings;
    for (int i = 0; i < count; i++) {
        by_tw_launch(p, i);
        p->ends[i + 1] = (int)(next_recording - p->recordings);
    }
    cuda_launch_driver = real_driver;
}

static void prepare_empty_kernel(const CudaScope *scope) {
    char arch[16];
    Text cubin = {0};
    void *module = NULL;
    snprintf(arch, sizeof arch, "sm_%d", scope->device->capability);
    require(nvrtc_compile("empty", EMPTY_SOURCE, arch, TW_FORMAT_CUBIN, &cubin, &error));
    require(cuda_load_module(&cubin, &module, &error));
    require(cuda_function(module, "empty", 0, &empty_kernel, &error));
    text_free(&cubin);
}

static int kernels_used(const Products *products) {
    int count = 0;
    for (int i = 0; i < products->ends[products->count]; i++) {
        int first = 0;
        while (products->recordings[first].function != products->recordings[i].function)
            first++;
        count += first == i;
    }
    return count;
}

// ---- Timing ----

typedef struct {
    const char *label;
    void (*call)(Products *products, int turn);
    Products *products;
    double microseconds[MOST_BURSTS];
} Contender;

static double microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *left, const void *right) {
    const double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

// They take turns, so that drift touches all alike. A burst is too short to fill the queue.
static void race(Contender *contenders, int count, int burst, int bursts) {
    for (int round = 0; round < bursts; round++) {
        for (Contender *c = contenders; c < contenders + count; c++) {
            require_driver(cuda.cuStreamSynchronize(stream));
            const double start = microseconds_now();
            for (int turn = 0; turn < burst; turn++)
                c->call(c->products, turn);
            c->microseconds[round] = (microseconds_now() - start) / burst;
        }
    }
    require_driver(cuda.cuStreamSynchronize(stream));
    for (Contender *c = contenders; c < contenders + count; c++) {
        qsort(c->microseconds, (size_t)bursts, sizeof(double), compare);
        printf("%-44s%9.2f us\n", c->label, c->microseconds[bursts / 2]);
    }
}

int main(int argc, char **argv) {
    long settings[] = {200, 31, 8192};
    for (int i = 0; i < 3 && i + 1 < argc; i++)
        settings[i] = strtol(argv[i + 1], NULL, 10);
    const int burst = (int)max64(settings[0], 1);
    const int bursts = (int)min64(max64(settings[1], 1), MOST_BURSTS);
    const int64_t largest = max64(settings[2], 1);

    CudaScope scope;
    require(cuda_enter(0, &scope, &error));
    require_driver(cuda.cuStreamCreate((CudaStream *)&stream, STREAM_NON_BLOCKING));
    real_driver = cuda_launch_driver;
    prepare_empty_kernel(&scope);
    prepare(&fixed, SMALL, SMALL, 1);
    prepare(&changing, WIDE, largest, (int)min64(burst, MOST_SHAPES));
    by_tw_matmul(&fixed, 0);

    static Contender contenders[] = {
        {"cuLaunchKernelEx, an empty kernel", by_empty_kernel, &fixed, {0}},
        {"cuLaunchKernelEx, tw_launch's replayed", by_replay, &fixed, {0}},
        {"warm tw_launch", by_tw_launch, &fixed, {0}},
        {"warm tw_launch, every operand moved", by_moved_operands, &fixed, {0}},
        {"warm tw_matmul", by_tw_matmul, &fixed, {0}},
        {"changing M: cuLaunchKernelEx, replayed", by_replay, &changing, {0}},
        {"changing M: warm tw_launch", by_tw_launch, &changing, {0}},
        {"changing M: tw_launch, each M new", by_new_size, &changing, {0}},
    };
    race(contenders, sizeof contenders / sizeof *contenders, burst, bursts);
    printf("%-44s%9d\n", "changing M: kernels used", kernels_used(&changing));
    tw_release(fixed.kernels);
    tw_release(changing.kernels);
    cuda_leave(&scope);
    return 0;
}
