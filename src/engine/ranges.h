// The ranges of sizes that a set of kernels is compiled for.
#ifndef TW_ENGINE_RANGES_H
#define TW_ENGINE_RANGES_H

#include "engine/request.h"

extern const char *const SIZE_NAMES[SIZE_COUNT];

bool options_have_ranges(const tw_options *options);

// A size that the options give no range is the request's own. The domain points into the request.
tw_status request_domain(const Request *request, const tw_options *options, Domain *domain,
                         tw_error *error);

tw_status check_ranges(const tw_range *ranges, const Call *call, tw_error *error);

#endif
