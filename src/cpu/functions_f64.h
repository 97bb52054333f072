// The epilogue's functions for f64, built on libm.
#ifndef TW_CPU_FUNCTIONS_F64_H
#define TW_CPU_FUNCTIONS_F64_H

#include "expr/expr.h"

void cpu_apply_f64(Op op, double *to, const double *from, int64_t count);

#endif
