// The autotuner. Every struct here has been brought to its full size.
#ifndef TW_TUNE_TUNE_H
#define TW_TUNE_TUNE_H

#include "base/error.h"

tw_status tune_call(const tw_call *call, const tw_options *options, tw_tuning *tuning,
                    tw_error *error);

#endif
