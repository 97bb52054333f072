// Packed weights as the caller sees them: what they are made from, and the tensor that they become.
#ifndef TW_PROBLEM_PACKED_H
#define TW_PROBLEM_PACKED_H

#include "base/text.h"
#include "device/packed/pack.h"
#include "problem/tensor.h"

enum { MOST_PACKED_RANK = 3 };

extern const char *const CODE_FORMAT_NAMES[CODES_COUNT];

static inline bool dtype_is_packed(tw_dtype dtype) {
    return dtype >= CODING_MARK;
}

// The dtype in which a caller holds codes.
tw_dtype codes_dtype(Coding coding);

// Adds words such as "u4, with a bf16 scale for each 128x1, and the zero point 8".
void coding_describe(Coding coding, Text *text);

// A packed tensor as the bytes that it is. Where it has (K, N), they have (bytes of a course,
// courses). `tensor` points into the struct.
typedef struct {
    tw_tensor tensor;
    int64_t shape[MOST_PACKED_RANK];
    int64_t strides[MOST_PACKED_RANK];
    Extent extent;
} PackedBytes;

tw_status packed_as_bytes(const tw_tensor *packed, const char *name, PackedBytes *bytes,
                          tw_error *error);

// Checks that the data is there, and aligned as the kernels need.
tw_status packed_check_data(const PackedBytes *bytes, const char *name, tw_error *error);

// Checks the weights and describes them in *packed. If that has data, the job can be run.
tw_status pack_bind(const tw_weights *weights, tw_tensor *packed, PackJob *job, tw_error *error);

// Turns what pack_column returns into a status.
tw_status pack_check_fault(const PackJob *job, uint64_t fault, tw_error *error);

// `part` is a TW_UNPACK_ constant.
tw_status unpack_bind(const tw_tensor *packed, int part, const tw_tensor *out, UnpackJob *job,
                      tw_error *error);

#endif
