// Applies one node of an epilogue to a chunk. Each operator gets a loop of its own, so the cost of
// choosing it is spread over the chunk.
#ifndef TW_CPU_SIMD_OPERATORS_H
#define TW_CPU_SIMD_OPERATORS_H

#include "cpu/simd/copy.h"
#if REAL_BITS == 32
#include "cpu/simd/functions_f32.h"
#else
#include "device/f64/functions.h"
#endif

typedef struct {
    Value to;
    Value args[3];
    int64_t rows;
    int64_t cols;
    tw_dtype cast;
} Operation;

INLINE Real *value_at(Value value, int64_t row, int64_t col) {
    return (Real *)value.data + row * value.row + col * value.col;
}

INLINE Reals one_if(Words mask) {
    return (Reals)(mask & (Words)splat(1));
}

// These two give NaN if either argument is NaN, and put -0 below 0.
INLINE Reals minimum(Reals a, Reals b) {
    return CHOOSE(a == b, (Reals)((Words)a | (Words)b), CHOOSE((a < b) | IS_NAN(a), a, b));
}

INLINE Reals maximum(Reals a, Reals b) {
    return CHOOSE(a == b, (Reals)((Words)a & (Words)b), CHOOSE((a > b) | IS_NAN(a), a, b));
}

INLINE Reals evaluate_operator(Op op, tw_dtype cast, Reals a, Reals b, Reals c) {
    switch (op) {
    case OP_CAST: {
        Staging staging;
        store_as(cast, staging.bytes, a);
        return load_as(cast, staging.bytes);
    }
    case OP_NEG:
        return -a;
    case OP_ADD:
        return a + b;
    case OP_SUB:
        return a - b;
    case OP_MUL:
        return a * b;
    case OP_DIV:
        return a / b;
    case OP_LT:
        return one_if((Words)(a < b));
    case OP_LE:
        return one_if((Words)(a <= b));
    case OP_GT:
        return one_if((Words)(a > b));
    case OP_GE:
        return one_if((Words)(a >= b));
    case OP_EQ:
        return one_if((Words)(a == b));
    case OP_NE:
        return one_if((Words)(a != b));
    case OP_WHERE:
        return CHOOSE(a != 0, b, c);
    case OP_MINIMUM:
        return minimum(a, b);
    case OP_MAXIMUM:
        return maximum(a, b);
    case OP_CLAMP:
        return minimum(maximum(a, b), c);
    case OP_ABS:
        return (Reals)((Words)a & ~(Words)splat((Real)-0.0));
    case OP_SQRT:
        return square_root(a);
    case OP_RELU:
        return CHOOSE(a <= 0, splat(0), a);
    case OP_SCALE_OR_ZERO:
        return CHOOSE(a != 0, a * b, splat(0));
    default:
        return a;
    }
}

INLINE Doubles evaluate_function(Op op, Doubles x) {
    switch (op) {
#define SKIP(...)
#define CALL(NAME, name, ...) \
    case OP_##NAME:           \
        return op_##name(x);
        EACH_OP(SKIP, CALL)
    default:
        return x;
    }
}

INLINE void apply_operator(Op op, Operation on) {
    for (int64_t i = 0; i < on.rows; i++) {
        for (int64_t j = 0; j < on.cols; j += LANES) {
            Reals a = load(value_at(on.args[0], i, j));
            Reals b = load(value_at(on.args[1], i, j));
            Reals c = load(value_at(on.args[2], i, j));
            store(value_at(on.to, i, 0) + j, evaluate_operator(op, on.cast, a, b, c));
        }
    }
}

INLINE void apply_function(Op op, Operation on) {
    for (int64_t i = 0; i < on.rows; i++) {
        Real *to = value_at(on.to, i, 0);
        const Real *from = value_at(on.args[0], i, 0);
        for (int64_t j = 0; j < on.cols; j += DOUBLE_LANES)
            store_doubles(to + j, evaluate_function(op, load_doubles(from + j)));
    }
}

FUNCTION void apply(const Node *node, const Value *to, const Value *args, int64_t rows,
                    int64_t cols) {
    Operation on = {*to, {args[0], args[1], args[2]}, rows, cols, node->dtype};
    switch (node->op) {
#define CASE(op, loop) \
    case op:           \
        loop(op, on);  \
        break;
#define OPERATOR_CASE(NAME, ...) CASE(OP_##NAME, apply_operator)
#define FUNCTION_CASE(NAME, ...) CASE(OP_##NAME, apply_function)
        CASE(OP_CAST, apply_operator)
        EACH_OP(OPERATOR_CASE, FUNCTION_CASE)
    default:
        apply_operator(OP_INPUT, on);
    }
}

#endif
