// What tuning tells one problem from another by: a record's key, and a row of a shapes file.
#ifndef TW_ENGINE_RECORD_KEY_H
#define TW_ENGINE_RECORD_KEY_H

#include "engine/request.h"

// In both, the request's batch has been folded.
void record_key(const Request *request, const tw_options *options, const Gpu *gpu, Text *key);

// Adds the name of a key's GPU to `gpu_name`, and sets its sizes in the order of SizeIndex. Returns
// whether the key has them.
bool record_key_read(const char *key, Text *gpu_name, int64_t *sizes);

// If TILEWRIGHT_LOG_SHAPES names a file, adds a row there whose problem has the same key.
void shape_log(const Request *request, const tw_options *options);

#endif
