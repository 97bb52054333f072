// A Llama-style language model on the CPU, in which every step is a product and its epilogue.
//
//     llama [--int4] [--logits] MODEL COUNT TOKEN...
//
// It continues the prompt by up to COUNT tokens. llama.py makes MODEL and the prompt's tokens.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright.h>

// RMSNorm is folded into the products on each side of it. The one before applies the norm's weight
// and sums the squares, and the one after applies each row's factor.
#define RESIDUAL "sum[m,n] = acc + h[m,n]; squares[m] = sum(sum * sum); sum * gamma[n]"
#define NORM "r = rsqrt(squares[m] / width + epsilon); "
// RoPE turns each column of the first B with the same column of the second.
#define ROPE \
    NORM "odd[m,n] = r * (acc2 * c[m,n] + acc * s[m,n]); r * (acc * c[m,n] - acc2 * s[m,n])"
#define SCORES "z = where(n <= m + start, acc * rsqrt(depth), -inf); "

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define VIEW(data, dtype, rank, shape, strides) \
    (&(tw_tensor){data, dtype, rank, shape, strides, TW_CPU})
#define MATRIX(data, dtype, rows, columns, ...) \
    VIEW(data, dtype, 2, LIST(rows, columns), LIST(__VA_ARGS__))
#define VECTOR(data, dtype, size) VIEW(data, dtype, 1, LIST(size), NULL)
#define PRODUCT(a_, b_, b2_, out_, text, ...)                                     \
    product(&(tw_call){sizeof(tw_call), .a = a_, .b = b_, .b2 = b2_, .out = out_, \
                       .epilogue = text, .args = (tw_arg[]){__VA_ARGS__},         \
                       .arg_count = sizeof((tw_arg[]){__VA_ARGS__}) / sizeof(tw_arg)})

typedef uint16_t bf16;
enum { Q, Q2, K, K2, V, O, GATE, UP, DOWN, WEIGHTS, INT4_BLOCK = 32 };

typedef struct {
    bf16 *gammas; // of its two norms
    tw_tensor weights[WEIGHTS];
    int64_t shapes[WEIGHTS][4]; // K and N, and then the strides
    bf16 *keys, *values;
} Layer;

static struct {
    int32_t layers, width, hidden, heads, kv_heads, depth, vocabulary, text_bytes, last_token;
    float epsilon;
} size;
static FILE *file;
static tw_error error;

static void require(int condition, const char *message) {
    if (!condition)
        fprintf(stderr, "llama: %s\n", message), exit(1);
}

static void product(const tw_call *call) {
    require(tw_matmul(call, NULL, &error) == TW_OK, error.message);
}

static void *room(int64_t count, size_t each) {
    void *memory = calloc((size_t)count, each);
    require(memory != NULL, "out of memory");
    return memory;
}

static void *load(int64_t count, size_t each) {
    void *memory = room(count, each);
    require(fread(memory, each, (size_t)count, file) == (size_t)count,
            "the model's file is cut short");
    return memory;
}

// Rounding is a product too: one with a K of 0, whose epilogue does all the work.
static void pack_as_int4(tw_tensor *weight) {
    const int64_t k = weight->shape[0], n = weight->shape[1], blocks = (k - 1) / INT4_BLOCK + 1;
    void *dense = weight->data, *codes = room(n * k, 1), *scales = room(n * blocks, sizeof(bf16));
    PRODUCT(MATRIX(dense, TW_BF16, n, 0, 0, 0), MATRIX(dense, TW_BF16, 0, k, 0, 0), NULL,
            MATRIX(codes, TW_S8, n, k, k, 1),
            "high = block_max(w[m,n], 32); low = -block_max(-w[m,n], 32)\n"
            "scale[m,n/32] = bf16(where(high > -low, high, low) / -8)\n"
            "clamp(w[m,n] / scale + 8, 0, 15)",
            {"w", MATRIX(dense, TW_BF16, n, k, k, 1), 0},
            {"scale", MATRIX(scales, TW_BF16, n, blocks, blocks, 1), 0});
    const tw_weights parts = {sizeof parts, "u4",
                              VIEW(codes, TW_U8, 2, weight->shape, weight->strides),
                              MATRIX(scales, TW_BF16, blocks, n, 1, blocks), .zero_value = 8};
    weight->data = NULL;
    require(tw_pack(&parts, weight, &error) == TW_OK, error.message);
    weight->data = room((int64_t)tw_packed_size(weight), 1);
    require(tw_pack(&parts, weight, &error) == TW_OK, error.message);
    free(dense), free(codes), free(scales);
}

static void load_layer(Layer *layer, int64_t context, int is_int4) {
    const int64_t q = (int64_t)size.heads * size.depth, kv = (int64_t)size.kv_heads * size.depth;
    const int64_t outputs[] = {q / 2,      q / 2,       kv / 2,      kv / 2,    kv,
                               size.width, size.hidden, size.hidden, size.width};
    layer->gammas = load(size.width, 2 * sizeof(bf16));
    for (int i = 0; i < WEIGHTS; i++) {
        const int64_t k = i == O ? q : i == DOWN ? size.hidden : size.width;
        int64_t *shape = memcpy(layer->shapes[i], LIST(k, outputs[i], 1, k), sizeof *layer->shapes);
        layer->weights[i] = *VIEW(load(k * outputs[i], sizeof(bf16)), TW_BF16, 2, shape, shape + 2);
        if (is_int4)
            pack_as_int4(&layer->weights[i]);
    }
    layer->keys = room(context * kv, sizeof(bf16));
    layer->values = room(context * kv, sizeof(bf16));
}

// Each head of the cache serves a group of query heads, by broadcasting. The result replaces q.
static void attend(const Layer *layer, bf16 *q, int64_t start, int64_t t) {
    const int64_t d = size.depth, heads = size.kv_heads, group = size.heads / heads,
                  seen = start + t;
    const tw_tensor *queries =
        VIEW(q, TW_BF16, 4, LIST(heads, group, t, d), LIST(group * d, d, size.heads * d, 1));
    const tw_tensor *keys =
        VIEW(layer->keys, TW_BF16, 4, LIST(heads, 1, d, seen), LIST(d, 0, 1, heads * d));
    const tw_tensor *values =
        VIEW(layer->values, TW_BF16, 4, LIST(heads, 1, seen, d), LIST(d, 0, heads * d, 1));
    const tw_tensor *lse =
        VIEW(room(size.heads * t, sizeof(float)), TW_F32, 3, LIST(heads, group, t), NULL);
    const tw_tensor *shares = VIEW(room(size.heads * t * seen, sizeof(bf16)), TW_BF16, 4,
                                   LIST(heads, group, t, seen), NULL);
    const tw_arg at = {"start", NULL, (double)start}, depth = {"depth", NULL, size.depth};
    PRODUCT(queries, keys, NULL, NULL, SCORES "lse[m] = logsumexp(z)", at, depth, {"lse", lse, 0});
    PRODUCT(queries, keys, NULL, shares, SCORES "exp(z - lse[m])", at, depth, {"lse", lse, 0});
    product(&(tw_call){sizeof(tw_call), .a = shares, .b = values, .out = queries});
    free(lse->data), free(shares->data);
}

typedef struct {
    float *speeds; // at which RoPE turns each pair of a head
    bf16 *embeddings, *last_gamma, *head;
    Layer *layers;
    float *logits;
} Model;

// Takes `t` tokens that follow `start` others, and returns the likeliest next one.
static int32_t forward(const Model *model, const int32_t *tokens, int64_t start, int64_t t) {
    const int64_t w = size.width, q = (int64_t)size.heads * size.depth,
                  kv = (int64_t)size.kv_heads * size.depth;
    float *h = room(t * (w + q + 1), sizeof(float)), *turns = h + t * w, *sums = turns + t * q;
    bf16 *normed = room(t * (w + q + size.hidden), sizeof(bf16)), *queries = normed + t * w;
    for (int64_t i = 0; i < t * w; i++)
        memcpy(&h[i], &(uint32_t){(uint32_t)model->embeddings[tokens[i / w] * w + i % w] << 16},
               sizeof *h);
    for (int64_t i = 0; i < t * q; i++) {
        const int64_t place = start + i / q;
        turns[i] = (i % 2 ? sinf : cosf)((float)place * model->speeds[i % size.depth / 2]);
    }
    const tw_tensor *x = MATRIX(normed, TW_BF16, t, w, w, 1),
                    *attended = MATRIX(queries, TW_BF16, t, q, q, 1);
    const tw_tensor *inner = MATRIX(queries + t * q, TW_BF16, t, size.hidden, size.hidden, 1);
    const tw_arg old = {"h", MATRIX(h, TW_F32, t, w, w, 1), 0}, sum = {"sum", old.tensor, 0};
    const tw_arg squares = {"squares", VECTOR(sums, TW_F32, t), 0};
    const tw_arg width = {"width", NULL, size.width}, epsilon = {"epsilon", NULL, size.epsilon};

    PRODUCT(MATRIX(h, TW_BF16, t, 0, 0, 0), MATRIX(h, TW_BF16, 0, w, 0, 0), NULL, x, RESIDUAL, old,
            sum, squares, {"gamma", VECTOR(model->layers->gammas, TW_BF16, w), 0});
    for (const Layer *layer = model->layers; layer < model->layers + size.layers; layer++) {
        const tw_tensor *weights = layer->weights;
        bf16 *next = layer + 1 < model->layers + size.layers ? layer[1].gammas : model->last_gamma;
        // The keys and the values go straight into the cache. RoPE's pairs end up side by side.
        for (int i = Q; i <= K; i += 2) {
            bf16 *to = i == Q ? queries : layer->keys + start * kv;
            const int64_t n = weights[i].shape[1];
            PRODUCT(x, &weights[i], &weights[i + 1], MATRIX(to, TW_BF16, t, n, 2 * n, 2), ROPE,
                    squares, width, epsilon, {"odd", MATRIX(to + 1, TW_BF16, t, n, 2 * n, 2), 0},
                    {"c", MATRIX(turns, TW_F32, t, n, q, 2), 0},
                    {"s", MATRIX(turns + 1, TW_F32, t, n, q, 2), 0});
        }
        PRODUCT(x, &weights[V], NULL, MATRIX(layer->values + start * kv, TW_BF16, t, kv, kv, 1),
                NORM "r * acc", squares, width, epsilon);
        attend(layer, queries, start, t);
        PRODUCT(attended, &weights[O], NULL, x, RESIDUAL, old, sum, squares,
                {"gamma", VECTOR(layer->gammas + w, TW_BF16, w), 0});
        PRODUCT(x, &weights[GATE], &weights[UP], inner, NORM "silu(r * acc) * r * acc2", squares,
                width, epsilon);
        PRODUCT(inner, &weights[DOWN], NULL, x, RESIDUAL, old, sum, squares,
                {"gamma", VECTOR(next, TW_BF16, w), 0});
    }
    int32_t best = 0;
    PRODUCT(VECTOR(normed + (t - 1) * w, TW_BF16, w),
            MATRIX(model->head, TW_BF16, w, size.vocabulary, 1, w), NULL,
            VECTOR(model->logits, TW_F32, size.vocabulary), NORM "best[m] = argmax(acc); r * acc",
            width, epsilon, {"squares", VECTOR(sums + t - 1, TW_F32, 1), 0},
            {"best", VIEW(&best, TW_S32, 0, NULL, NULL), 0});
    free(h), free(normed);
    return best;
}

static int take_flag(const char *flag, int *argc, char ***argv) {
    return *argc > 1 && strcmp((*argv)[1], flag) == 0 && (--*argc, ++*argv);
}

int main(int argc, char **argv) {
    const int is_int4 = take_flag("--int4", &argc, &argv),
              shows_logits = take_flag("--logits", &argc, &argv);
    require(argc > 3, "usage: llama [--int4] [--logits] MODEL COUNT TOKEN...");
    file = fopen(argv[1], "rb");
    require(file && fread(&size, sizeof size, 1, file) == 1, "cannot read the model's file");
    const int64_t prompt = argc - 3, count = strtol(argv[2], NULL, 10),
                  table = (int64_t)size.vocabulary * size.width;
    require(count > 0 && count < INT32_MAX, "COUNT must be a positive number");
    Model model = {.speeds = load(size.depth / 2, sizeof(float))};
    model.embeddings = load(table, sizeof(bf16));
    model.head = load(table, sizeof(bf16));
    model.last_gamma = load(size.width, sizeof(bf16));
    model.logits = room(size.vocabulary, sizeof(float));
    model.layers = room(size.layers, sizeof(Layer));
    for (int i = 0; i < size.layers; i++)
        load_layer(&model.layers[i], prompt + count, is_int4);
    const int32_t *text_starts = load(size.vocabulary, sizeof(int32_t));
    const char *texts = load(size.text_bytes, 1);

    int32_t *tokens = room(prompt + count, sizeof *tokens);
    for (int i = 0; i < prompt; i++) {
        const long token = strtol(argv[3 + i], NULL, 10);
        require(token >= 0 && token < size.vocabulary, "a token is not in the vocabulary");
        tokens[i] = (int32_t)token;
    }
    for (int64_t start = 0, end = prompt; end < prompt + count; start = end++) {
        tokens[end] = forward(&model, tokens + start, start, end - start);
        for (int i = 0; shows_logits && i < size.vocabulary; i++)
            printf("%g%c", model.logits[i], i + 1 < size.vocabulary ? ' ' : '\n');
        if (tokens[end] == size.last_token)
            break;
        printf("%s", shows_logits ? "" : texts + text_starts[tokens[end]]);
        fflush(stdout);
    }
    puts("");
}
