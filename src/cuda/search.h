// Finding NVRTC's file without loading it.
#ifndef TW_CUDA_SEARCH_H
#define TW_CUDA_SEARCH_H

#include "base/error.h"

#include <limits.h>

// Gives a path with no links in it. `driver_version` is 0 where there is no driver.
tw_status search_nvrtc(int driver_version, char path[PATH_MAX], tw_error *error);

// The command that installs an NVRTC which suits the driver.
const char *search_install_command(int driver_version);

#endif
