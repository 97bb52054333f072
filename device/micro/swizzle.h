// TMA's swizzle, which wgmma also reads. It is only arithmetic, which any thread may call.
#ifndef TW_DEVICE_MICRO_SWIZZLE_H
#define TW_DEVICE_MICRO_SWIZZLE_H

#include "device/types.h"

// Where a byte lies among lines of `pitch` bytes. A warp writes the same 16 bytes of eight lines at
// once, which in plain lines could share banks and so take turns. TMA's swizzle spreads them over
// all the banks, by XORing up to three bits of the offset, from bit 7, into those from bit 4.
DEVICE u32 swizzle(int line, int byte, int pitch) {
    const u32 start = (u32)(line * pitch);
    return start + ((u32)byte ^ (start >> 7 & (u32)(pitch / 16 - 1)) << 4);
}

#endif
