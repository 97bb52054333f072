// The two kernels that run pack.h on a GPU. They need no generated constants, so one binary serves
// every coding.
#ifndef TW_DEVICE_PACKED_PACK_KERNELS_H
#define TW_DEVICE_PACKED_PACK_KERNELS_H

#include "device/packed/pack.h"
#include "device/ptx/base.h"
#include "device/ptx/number.h"

// A thread takes a column, and a CTA a course. Of several faults, any one may be reported.
KERNEL(tilewright_pack, PackJob, BRICK_N, 1) {
    const u64 fault = pack_column(&params, (s64)block_index() * BRICK_N + thread_index());
    if (fault)
        *params.fault = fault;
}

KERNEL(tilewright_unpack, UnpackJob, UNPACK_THREADS, 1) {
    const s64 count = params.from.entries * params.rows * params.columns;
    NO_UNROLL
    for (s64 i = (s64)block_index() * UNPACK_THREADS + thread_index(); i < count;
         i += (s64)block_count() * UNPACK_THREADS) {
        float weight = 0;
        char *to = unpack_element(&params, i, &weight);
        if (to && params.to.dtype == F32)
            global_store(to, f32_bits(weight), 4);
        else if (to)
            global_store(to, params.to.dtype == F16 ? pack_f16(weight, 0) : pack_bf16(weight, 0),
                         2);
    }
}

#endif
