// NVRTC, found and loaded at run time: for each architecture, the first that can compile for it.
#ifndef TW_CUDA_NVRTC_H
#define TW_CUDA_NVRTC_H

#include "base/text.h"

// Adds all besides the source that shapes a binary: the compiler's exact build and its options.
// It is quick, so that a hit in the disk cache need not pay for starting the compiler.
tw_status nvrtc_identity(const char *arch, Text *identity, tw_error *error);

// `format` is TW_FORMAT_PTX or TW_FORMAT_CUBIN. The compiler's report (registers, spills,
// warnings) goes to the log from level 2. Threads may compile at once.
tw_status nvrtc_compile(const char *name, const char *source, const char *arch, tw_format format,
                        Text *binary, tw_error *error);

#endif
