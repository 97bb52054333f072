// The generator. It writes named constants, one matrix instruction and the epilogue's functions;
// the rest of a kernel is the files in device/.
#ifndef TW_EMIT_EMIT_H
#define TW_EMIT_EMIT_H

#include "plan/blueprint.h"

// `program` is the transposed one if the blueprint is swapped.
void emit_kernel(const Blueprint *blueprint, const Program *program, Text *source);

// The main kernel's name. The others' are this and a suffix.
void emit_name(const Blueprint *blueprint, const Program *program, Text *name);

#define FINISH_SUFFIX "_finish"
#define REPACK_SUFFIX "_repack"
#define DRAFT_SUFFIX "_draft"
#define REDUCE_SUFFIX "_reduce"

#endif
