// The log of the problems that a program has met, for `tilewright tune` to read.
#ifndef TW_ENGINE_SHAPE_LOG_H
#define TW_ENGINE_SHAPE_LOG_H

#include "engine/request.h"

// If TILEWRIGHT_LOG_SHAPES names a file, adds a row there. The request's batch has been folded.
void shape_log(const Request *request, const tw_options *options);

#endif
