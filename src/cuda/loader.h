// Loading and starting the driver, once. A launch needs only driver.h. The tuner and the packing of
// weights call the driver's functions themselves.
#ifndef TW_CUDA_LOADER_H
#define TW_CUDA_LOADER_H

#include "cuda/abi.h"
#include "cuda/driver.h"

// These two are valid once loader_start has succeeded.
extern DriverFunctions cuda;
extern LaunchDriver cuda_launch_driver;

// Fails in a child that was forked after the driver started.
tw_status loader_start(tw_error *error);

// The newest CUDA that the installed driver supports, or 0 if there is none. It starts nothing.
int loader_driver_version(void);

#endif
