// Guesses what a wrong word should be.
#ifndef TW_EXPR_SPELLING_H
#define TW_EXPR_SPELLING_H

#include "expr/source.h"

// The candidate that `word` is most likely a slip for, or NULL if none is close.
const char *spelling_nearest(Span word, const char *const *candidates, int count);

#endif
