// Writes the definitions that take the place of device/variant.h's examples.
#include "emit/constant.h"

#include "problem/dtype.h"

void emit_constant(const char *name, int value, Text *source) {
    text_printf(source, "#define %s %d\n", name, value);
}

void emit_dtype_constant(const char *name, int dtype, Text *source) {
    text_printf(source, "#define %s ", name);
    emit_dtype_code(dtype, source);
    text_add(source, "\n");
}

void emit_capitals(const char *word, Text *source) {
    for (const char *c = word; *c; c++)
        text_printf(source, "%c", *c >= 'a' ? *c - 'a' + 'A' : *c);
}

void emit_dtype_code(int dtype, Text *source) {
    emit_capitals(dtype ? DTYPES[dtype].name : "0", source);
}

void emit_factor_constants(int a_dtype, int b_dtype, Text *source) {
    emit_dtype_constant("A_DTYPE", a_dtype, source);
    emit_dtype_constant("B_DTYPE", b_dtype, source);
    emit_constant("A_BITS", DTYPES[a_dtype].bits, source);
    emit_constant("B_BITS", DTYPES[b_dtype].bits, source);
}
