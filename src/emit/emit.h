// The generator. It writes named constants, one matrix instruction and the epilogue's functions;
// the rest of a kernel is the files in device/.
#ifndef TW_EMIT_EMIT_H
#define TW_EMIT_EMIT_H

#include "plan/blueprint.h"
#include "plan/micro.h"

// `program` is the transposed one if the blueprint is swapped.
void emit_kernel(const Blueprint *blueprint, const Program *program, Text *source);

// The main kernel's name. The others' are this and a suffix.
void emit_name(const Blueprint *blueprint, const Program *program, Text *name);

#define FINISH_SUFFIX "_finish"
#define REPACK_SUFFIX "_repack"
#define REDUCE_SUFFIX "_reduce"

// ---- The generator's own parts ----

// Adds a file of device/, without its includes: the caller adds those first.
void emit_file(const char *path, Text *source);
void emit_constant(const char *name, int value, Text *source);
void emit_dtype_code(int dtype, Text *source);
void emit_epilogue(const Blueprint *blueprint, const Program *program, Text *source);

// A family's constants, which come before the wrappers, and its main loop, which comes last.
void emit_hopper_constants(const Blueprint *blueprint, Text *source);
void emit_portable_constants(const Blueprint *blueprint, Text *source);
void emit_portable_loop(const Blueprint *blueprint, Text *source);
void emit_dot_constants(const Blueprint *blueprint, Text *source);

// The same two for the micro-kernels, beyond the dtypes and the geometry.
void emit_micro_constants(const Micro *micro, Text *source);
void emit_micro_files(const Micro *micro, Text *source);

#endif
