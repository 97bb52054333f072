// Makes up valid offsets and indices of rows, since the tuner never reads the caller's.
#ifndef TW_TUNE_INDICES_H
#define TW_TUNE_INDICES_H

#include "runtime/call.h"

// Fills the `count` elements from the lowest of `view` to its highest, gaps included. The same call
// always gets the same values.
void indices_make(const Call *call, const View *view, char *memory, int64_t count);

#endif
