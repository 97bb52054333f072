// The log of launches, which `make replay` compares.
#ifndef TW_EMULATOR_LAUNCH_LOG_H
#define TW_EMULATOR_LAUNCH_LOG_H

#include <stdbool.h>

// Adds the launch at hand to the log, if one was asked for. It is then not run.
bool log_launch(void);

#endif
