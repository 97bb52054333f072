// A user's program: one fused product on the CPU.
#include <stdio.h>
#include <tilewright.h>

// The library has a function of this name too, which must stay its own.
int text_add(int a, int b) {
    return a + b;
}

int main(void) {
    float a[] = {1, 2, 3, 4};
    float d[4] = {0};
    const int64_t shape[] = {2, 2};
    const tw_tensor input = {a, TW_F32, 2, shape, NULL, TW_CPU};
    const tw_tensor output = {d, TW_F32, 2, shape, NULL, TW_CPU};
    const tw_call call = {
        .size = sizeof call, .a = &input, .b = &input, .out = &output, .epilogue = "acc + 1"};
    tw_error error;
    if (tw_matmul(&call, NULL, &error) != TW_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    return (int)d[3] == text_add(22, 1) ? 0 : 1;
}
