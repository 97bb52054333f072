// A first program: relu(a @ b - 20), on the CPU.   cc first.c -ltilewright
#include <stdio.h>
#include <tilewright.h>

int main(void) {
    float a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8}, d[4];
    const int64_t shape[] = {2, 2};
    const tw_tensor ta = {a, TW_F32, 2, shape, NULL, TW_CPU};
    const tw_tensor tb = {b, TW_F32, 2, shape, NULL, TW_CPU};
    const tw_tensor td = {d, TW_F32, 2, shape, NULL, TW_CPU};
    const tw_call call = {
        .size = sizeof call, .a = &ta, .b = &tb, .out = &td, .epilogue = "relu(acc - 20)"};
    tw_error error;
    if (tw_matmul(&call, NULL, &error) != TW_OK)
        return fprintf(stderr, "%s\n", error.message), 1;
    printf("%g %g\n%g %g\n", d[0], d[1], d[2], d[3]);
    return 0;
}
