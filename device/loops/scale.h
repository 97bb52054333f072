// How any main loop finds a block's scale in global memory.
//
// A factor here is 0 for the kernel's A, and 1 or 2 for its Bs. It must be a constant. Any thread
// may call these.
#ifndef TW_DEVICE_LOOPS_SCALE_H
#define TW_DEVICE_LOOPS_SCALE_H

#include "device/convert.h"
#include "device/schedule/place.h"

enum { SCALED = A_SCALE_PORT || B_SCALE_PORT, RUNS = STEP_K / SCALE_K };

// Which of the caller's factors this is.
DEVICE int callers_factor(int factor) {
    return SWAPPED ? !factor : factor;
}

// It is 0 if the factor has no scale.
DEVICE int scale_port(int factor) {
    const int own = callers_factor(factor);
    return own == 0 ? A_SCALE_PORT : own == 1 ? B_SCALE_PORT : B2_SCALE_PORT;
}

DEVICE PortInfo scale_info(int factor) {
    const PortInfo a = PORT_INFO(A_SCALE_PORT);
    const PortInfo b = PORT_INFO(B_SCALE_PORT);
    const PortInfo b2 = PORT_INFO(B2_SCALE_PORT);
    return callers_factor(factor) == 0 ? a : callers_factor(factor) == 1 ? b : b2;
}

// Whether the run of K that starts at `k` has scales. Outside the product none may be read: it may
// be another group's NaN, which would spoil even a sum of zeros.
DEVICE int run_has_scales(const Params *p, Place at, int k) {
    return greater(k, RAGGED == RAGGED_K ? at.start : 0) < k_end(p, at);
}

// The scale of one line of a factor, for such a run. It comes as bits, because decoding it here
// would wait for the load. Lines past the last repeat it, so that many loads can start with no test
// between.
DEVICE u64 load_scale(const Params *p, int factor, Place at, int line, int k) {
    const DevicePort *from = &p->ports[scale_port(factor)];
    line = smaller(line, (factor == 0 ? row_end(p, at) : col_end(p, at)) - 1);
    if (ROWS_PORT && callers_factor(factor) == 0)
        line = source_line(p, at.batch, line);
    if (ROWS_PORT && line == NO_LINE)
        return 0;
    const char *run = element_address(&from->tensor, at.batch, 0, k >> from->col_shift);
    return global_load(run + (u32)(line >> from->row_shift) * from->tensor.row,
                       scale_info(factor).size);
}

DEVICE float scale_value(u64 bits, int factor) {
    return (float)decode(bits, scale_info(factor).dtype);
}

#endif
