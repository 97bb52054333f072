// Runs the jobs of device/packed/pack.h on the CPU's threads.
#ifndef TW_CPU_PACK_H
#define TW_CPU_PACK_H

#include "base/error.h"
#include "device/packed/pack.h"

// Sets *fault to the first fault's number, if there is one.
tw_status cpu_pack(const PackJob *job, uint64_t *fault, tw_error *error);

tw_status cpu_unpack(const UnpackJob *job, tw_error *error);

#endif
