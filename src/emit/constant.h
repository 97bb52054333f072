// Writes the definitions that take the place of device/variant.h's examples.
#ifndef TW_EMIT_CONSTANT_H
#define TW_EMIT_CONSTANT_H

#include "base/text.h"

void emit_capitals(const char *word, Text *source);
void emit_constant(const char *name, int value, Text *source);
void emit_dtype_constant(const char *name, int dtype, Text *source);

// A dtype's name in device code, such as BF16, or 0 for none.
void emit_dtype_code(int dtype, Text *source);

// A_DTYPE, B_DTYPE and their widths.
void emit_factor_constants(int a_dtype, int b_dtype, Text *source);

#endif
