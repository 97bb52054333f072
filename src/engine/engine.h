// The engine: from a call to a launch. Every struct here has been brought to its full size, and
// `options` is never NULL.
#ifndef TW_ENGINE_ENGINE_H
#define TW_ENGINE_ENGINE_H

#include "base/text.h"

tw_status engine_matmul(const tw_call *call, const tw_options *options, tw_error *error);

tw_status engine_compile(const tw_call *example, const tw_options *options, tw_kernels **kernels,
                         tw_error *error);
tw_status engine_workspace(const tw_kernels *kernels, const tw_call *call, size_t *bytes,
                           tw_error *error);
tw_status engine_launch(const tw_kernels *kernels, const tw_call *call, tw_error *error);
void engine_release(tw_kernels *kernels);

tw_status engine_pack(const tw_weights *weights, tw_tensor *packed, tw_error *error);
tw_status engine_unpack(const tw_tensor *packed, int part, const tw_tensor *out, void *stream,
                        tw_error *error);

tw_status engine_explain(const tw_call *call, const tw_options *options, tw_format format,
                         Text *text, tw_error *error);

#endif
