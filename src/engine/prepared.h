// Keeps the kernels' parameters for recent decisions, so that a warm launch sets only addresses.
#ifndef TW_ENGINE_PREPARED_H
#define TW_ENGINE_PREPARED_H

#include "runtime/launch.h"

// The caller has the prepared to itself until it returns it. This never waits: if another thread
// has that one, or `serial` is 0, it gives `spare`.
PreparedLaunch *prepared_take(uint64_t serial, PreparedLaunch *spare);
void prepared_return(PreparedLaunch *prepared, const PreparedLaunch *spare);

#endif
