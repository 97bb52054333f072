// What tuning tells one problem from another by: a record's key, and a row of a shapes file.
#ifndef TW_ENGINE_RECORD_KEY_H
#define TW_ENGINE_RECORD_KEY_H

#include "engine/request.h"

// In both, the request's batch has been folded.
void record_key(const Request *request, const tw_options *options, const Gpu *gpu, Text *key);

// If TILEWRIGHT_LOG_SHAPES names a file, adds a row there whose problem has the same key.
void shape_log(const Request *request, const tw_options *options);

#endif
