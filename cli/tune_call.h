// Tunes one row of a shapes file.
#ifndef TW_CLI_TUNE_CALL_H
#define TW_CLI_TUNE_CALL_H

#include "cli/shapes.h"

tw_status tune_shape(const Shape *shape, tw_tuning *tuning, tw_error *error);

#endif
