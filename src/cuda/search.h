// Finding NVRTC's file without loading it.
#ifndef TW_CUDA_SEARCH_H
#define TW_CUDA_SEARCH_H

#include "base/error.h"

#include <limits.h>

// Gives a path with no links in it. `driver_version` is 0 where there is no driver. The search
// passes over any that is older than `least_version`.
tw_status search_nvrtc(int driver_version, int least_version, char path[PATH_MAX], tw_error *error);

// Where that NVRTC has its built-ins, if it is of that version.
void search_builtins_path(const char *library, int major, int minor, char path[PATH_MAX]);

// The command that installs an NVRTC which suits the driver.
const char *search_install_command(int driver_version);

#endif
