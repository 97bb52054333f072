// A mixture-of-experts layer in three calls, on the CPU.   cc experts.c -ltilewright -lm
//
// A router sends each token to TOP of the experts, and each expert is a small gated network. A
// *slot* is one such pair of a token and an expert. The slots are sorted by expert, so that each
// expert's rows form a group. On a GPU the calls are the same, with tensors in its memory.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tilewright.h>

enum { TOKENS = 50, TOP = 2, SLOTS = TOKENS * TOP, EXPERTS = 6, WIDTH = 32, HIDDEN = 48 };

static float x[TOKENS][WIDTH];
static float gate[EXPERTS][WIDTH][HIDDEN];
static float up[EXPERTS][WIDTH][HIDDEN];
static float down[EXPERTS][HIDDEN][WIDTH];
static float y[TOKENS][WIDTH];

// The router's choices, in the order of the tokens.
static int expert_of[TOKENS][TOP];
static float weight_of[TOKENS][TOP];

// The same, sorted by expert.
static int32_t ends[EXPERTS];
static int32_t token[SLOTS];
static int32_t slot[SLOTS]; // Where the row was before the sort.
static float weight[SLOTS];

#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})
#define TENSOR(data, dtype, ...)                                                  \
    (&(const tw_tensor){data, dtype, sizeof SHAPE(__VA_ARGS__) / sizeof(int64_t), \
                        SHAPE(__VA_ARGS__), NULL, TW_CPU})

static void multiply(tw_call call) {
    tw_error error;
    call.size = sizeof call;
    if (tw_matmul(&call, NULL, &error) != TW_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static void run_layer(void) {
    static float hidden[SLOTS][HIDDEN];
    static float answers[TOKENS][TOP][WIDTH];
    const tw_tensor *offsets = TENSOR(ends, TW_S32, EXPERTS);

    // Each slot reads its token's row where it lies, so x is never copied.
    multiply((tw_call){.a = TENSOR(x, TW_F32, TOKENS, WIDTH),
                       .rows = TENSOR(token, TW_S32, SLOTS),
                       .offsets = offsets,
                       .b = TENSOR(gate, TW_F32, EXPERTS, WIDTH, HIDDEN),
                       .b2 = TENSOR(up, TW_F32, EXPERTS, WIDTH, HIDDEN),
                       .epilogue = "silu(acc) * acc2",
                       .out = TENSOR(hidden, TW_F32, SLOTS, HIDDEN)});

    // The scatter undoes the sort, which puts each token's answers side by side.
    const tw_arg weights = {"weight", TENSOR(weight, TW_F32, SLOTS), 0};
    multiply((tw_call){.a = TENSOR(hidden, TW_F32, SLOTS, HIDDEN),
                       .offsets = offsets,
                       .b = TENSOR(down, TW_F32, EXPERTS, HIDDEN, WIDTH),
                       .epilogue = "acc * weight[m]",
                       .args = &weights,
                       .arg_count = 1,
                       .out = TENSOR(answers, TW_F32, SLOTS, WIDTH),
                       .out_rows = TENSOR(slot, TW_S32, SLOTS)});

    // A vector of ones times a token's answers is their sum.
    float ones[TOP];
    for (int i = 0; i < TOP; i++)
        ones[i] = 1;
    multiply((tw_call){.a = TENSOR(ones, TW_F32, TOP),
                       .b = TENSOR(answers, TW_F32, TOKENS, TOP, WIDTH),
                       .out = TENSOR(y, TW_F32, TOKENS, WIDTH)});
}

// ---- Making up a layer and its routing ----

static void fill_random(void *array, size_t bytes) {
    float *values = array;
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] = (float)(rand() % 1001) / 1000 - 0.5F;
}

// No token chooses expert 0, since a group may be empty.
static void route(void) {
    fill_random(weight_of, sizeof weight_of);
    for (int t = 0; t < TOKENS; t++) {
        const int first = rand() % (EXPERTS - TOP) + 1;
        for (int i = 0; i < TOP; i++)
            expert_of[t][i] = first + i;
    }
}

static void sort_by_expert(void) {
    int32_t row = 0;
    for (int expert = 0; expert < EXPERTS; expert++) {
        for (int s = 0; s < SLOTS; s++) {
            if (expert_of[s / TOP][s % TOP] != expert)
                continue;
            token[row] = s / TOP;
            slot[row] = s;
            weight[row++] = weight_of[s / TOP][s % TOP];
        }
        ends[expert] = row;
    }
}

// ---- The same layer in plain loops ----

static void add_answer(int t, int expert, double scale, double sums[WIDTH]) {
    for (int h = 0; h < HIDDEN; h++) {
        double g = 0;
        double u = 0;
        for (int i = 0; i < WIDTH; i++) {
            g += (double)x[t][i] * gate[expert][i][h];
            u += (double)x[t][i] * up[expert][i][h];
        }
        for (int i = 0; i < WIDTH; i++)
            sums[i] += scale * g / (1 + exp(-g)) * u * down[expert][h][i];
    }
}

static int count_wrong(void) {
    int wrong = 0;
    for (int t = 0; t < TOKENS; t++) {
        double sums[WIDTH] = {0};
        for (int i = 0; i < TOP; i++)
            add_answer(t, expert_of[t][i], weight_of[t][i], sums);
        for (int i = 0; i < WIDTH; i++)
            wrong += !(fabs(y[t][i] - sums[i]) < 1e-5);
    }
    return wrong;
}

int main(void) {
    fill_random(x, sizeof x);
    fill_random(gate, sizeof gate);
    fill_random(up, sizeof up);
    fill_random(down, sizeof down);
    route();
    sort_by_expert();
    run_layer();
    const int wrong = count_wrong();
    printf("%d tokens through %d experts, %d wrong values\n", TOKENS, EXPERTS, wrong);
    return wrong > 0;
}
