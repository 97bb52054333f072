// What tuning tells one problem from another by: a record's key, and a row of a shapes file.
#ifndef TW_ENGINE_RECORD_KEY_H
#define TW_ENGINE_RECORD_KEY_H

#include "engine/request.h"

// In both, the request's batch has been folded.
void record_key(const Request *request, const tw_options *options, const Gpu *gpu, Text *key);

// Adds the name of a key's GPU to `gpu_name`, and sets its sizes in the order of SizeIndex. Returns
// whether the key has them.
bool record_key_read(const char *key, Text *gpu_name, int64_t *sizes);

// New columns go last, so that a row of a plain product also suits a log that an older version
// began.
#define PLAIN_COLUMNS                                                                \
    "batch,m,n,k,dtype,out,layout,epilogue,out_layout,lda,ldb,ldd,shared,precision," \
    "batch_invariant,fast_accum,max_sms,workspace_limit"
#define LATER_COLUMNS                                                        \
    "groups,ragged,gather,scatter,a_block,b_block,a_scale,b_scale,b2_scale," \
    "unaligned,packed,b_zero"
#define ALL_COLUMNS PLAIN_COLUMNS "," LATER_COLUMNS "\n"

// Adds a row whose problem has the same key. Returns whether it has nothing beyond PLAIN_COLUMNS.
bool record_row(const Request *request, const tw_options *options, Text *row);

#endif
