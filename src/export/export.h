// Writes a set of kernels, and the launcher, as one C file and its header.
#ifndef TW_EXPORT_EXPORT_H
#define TW_EXPORT_EXPORT_H

#include "base/text.h"

// Every struct has been brought to its full size. The caller frees both texts, whatever happens.
tw_status export_write(const tw_call *example, const tw_options *options, const char *name,
                       Text *header, Text *source, tw_error *error);

#endif
