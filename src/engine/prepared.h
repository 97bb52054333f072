// Keeps the kernels' parameters for recent decisions (see memo.h), so that a repeated call has only
// its addresses and scalars to set.
#ifndef TW_ENGINE_PREPARED_H
#define TW_ENGINE_PREPARED_H

#include "runtime/launch.h"

// Lends the prepared launch of the decision with this serial number, which the caller has to itself
// until prepared_return. This never waits: if another thread has the slot, or `serial` is 0, it
// gives `spare`, marked as not ready.
PreparedLaunch *prepared_take(uint64_t serial, PreparedLaunch *spare);
void prepared_return(PreparedLaunch *prepared, const PreparedLaunch *spare);

#endif
