// What a name means before a parenthesis.
#ifndef TW_EXPR_FUNCTIONS_H
#define TW_EXPR_FUNCTIONS_H

#include "expr/parse.h"

// A reduction, or else an operator, which may be a cast.
typedef struct {
    Reduction reduction;
    Op op;
    tw_dtype cast;
} Function;

// Also checks the number of arguments.
tw_status function_find(const Source *source, const Item *call, Function *function);

#endif
