// A two-layer MLP as an inference engine would run it: compiled ahead, on the engine's own stream
// and workspace, inside a CUDA graph.
//
//   cc mlp_graph.c -I/usr/local/cuda/include -ltilewright -l:libcuda.so.1
#include <tilewright.h>

#include "gpu.h"

enum { TOKENS = 16, WIDTH = 256, HIDDEN = 2048, REPLAYS = 3 };

// y = epilogue(x @ w.T), where w is stored as PyTorch stores it.
typedef struct {
    int64_t x_shape[2], w_shape[2], w_strides[2], y_shape[2];
    tw_tensor x, w, bias, y;
    tw_arg arg;
    tw_call call;
    tw_kernels *kernels;
} Layer;

static tw_error error;

static void tw(tw_status status) {
    check(status == TW_OK ? NULL : error.message);
}

static void compile(Layer *layer, const char *epilogue, int inputs, int outputs, tw_dtype result) {
    *layer = (Layer){
        .x_shape = {TOKENS, inputs},
        .w_shape = {inputs, outputs},
        .w_strides = {1, inputs},
        .y_shape = {TOKENS, outputs},
        .x = {NULL, TW_BF16, 2, layer->x_shape, NULL, TW_CUDA(0)},
        .w = {NULL, TW_BF16, 2, layer->w_shape, layer->w_strides, TW_CUDA(0)},
        .bias = {NULL, TW_BF16, 1, &layer->y_shape[1], NULL, TW_CUDA(0)},
        .y = {NULL, result, 2, layer->y_shape, NULL, TW_CUDA(0)},
        .arg = {"bias", &layer->bias, 0},
        .call = {.size = sizeof(tw_call),
                 .a = &layer->x,
                 .b = &layer->w,
                 .out = &layer->y,
                 .epilogue = epilogue,
                 .args = &layer->arg,
                 .arg_count = 1},
    };
    // The promise of alignment saves compiling a kernel for unaligned operands.
    const tw_options options = {.size = sizeof options, .align = 16};
    tw(tw_compile(&layer->call, &options, &layer->kernels, &error));
}

// Layers on one stream can share a workspace.
static CUgraphExec capture(Layer *layers, int count, CUstream stream) {
    size_t most = 0;
    for (int i = 0; i < count; i++) {
        size_t bytes = 0;
        tw(tw_workspace_size(layers[i].kernels, &layers[i].call, &bytes, &error));
        most = bytes > most ? bytes : most;
    }
    void *workspace = gpu_allocate(most);

    CUgraph graph = NULL;
    CUgraphExec instance = NULL;
    cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (Layer *layer = layers; layer < layers + count; layer++) {
        layer->call.stream = stream;
        layer->call.workspace = workspace;
        layer->call.workspace_size = most;
        tw(tw_launch(layer->kernels, &layer->call, &error));
    }
    cuda(cuStreamEndCapture(stream, &graph));
    cuda(cuGraphInstantiateWithFlags(&instance, graph, 0));
    cuda(cuGraphDestroy(graph));
    return instance;
}

static float x[TOKENS * WIDTH], y[TOKENS * WIDTH];
static float w1[HIDDEN * WIDTH], b1[HIDDEN], w2[WIDTH * HIDDEN], b2[WIDTH];

static int count_wrong(void) {
    int wrong = 0;
    for (int token = 0; token < TOKENS; token++) {
        float hidden[HIDDEN];
        for (int i = 0; i < HIDDEN; i++) {
            const float sum = dot(&x[token * WIDTH], &w1[i * WIDTH], WIDTH) + b1[i];
            hidden[i] = sum > 0 ? sum : 0;
        }
        for (int i = 0; i < WIDTH; i++)
            wrong += y[token * WIDTH + i] != dot(hidden, &w2[i * HIDDEN], HIDDEN) + b2[i];
    }
    return wrong;
}

int main(void) {
    open_gpu();
    Layer layers[2];
    compile(&layers[0], "relu(acc + bias[n])", WIDTH, HIDDEN, TW_BF16);
    compile(&layers[1], "acc + bias[n]", HIDDEN, WIDTH, TW_F32);
    layers[0].x.data = gpu_allocate(sizeof(uint16_t[TOKENS][WIDTH]));
    layers[0].w.data = random_array(w1, HIDDEN * WIDTH);
    layers[0].bias.data = random_array(b1, HIDDEN);
    layers[0].y.data = layers[1].x.data = gpu_allocate(sizeof(uint16_t[TOKENS][HIDDEN]));
    layers[1].w.data = random_array(w2, WIDTH * HIDDEN);
    layers[1].bias.data = random_array(b2, WIDTH);
    layers[1].y.data = gpu_allocate(sizeof y);

    CUstream stream = NULL;
    cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUgraphExec graph = capture(layers, 2, stream);
    int wrong = 0;
    for (int replay = 0; replay < REPLAYS; replay++) {
        fill_random(x, TOKENS * WIDTH);
        upload_bf16(layers[0].x.data, x, TOKENS * WIDTH, TOKENS * WIDTH);
        cuda(cuGraphLaunch(graph, stream));
        cuda(cuStreamSynchronize(stream));
        cuda(cuMemcpyDtoH(y, (uintptr_t)layers[1].y.data, sizeof y));
        wrong += count_wrong();
    }
    printf("%d replays, %d wrong values\n", REPLAYS, wrong);
    cuda(cuGraphExecDestroy(graph));
    tw_release(layers[0].kernels);
    tw_release(layers[1].kernels);
    return wrong != 0;
}
