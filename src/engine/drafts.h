// Keeps the kernels' parameters for recent decisions, so that a warm launch sets only addresses.
#ifndef TW_ENGINE_DRAFTS_H
#define TW_ENGINE_DRAFTS_H

#include "runtime/launch.h"

// The caller has the draft to itself until it returns it. This never waits: if another thread has
// that one, or `serial` is 0, it gives `spare`.
Draft *draft_take(uint64_t serial, Draft *spare);
void draft_return(Draft *draft, const Draft *spare);

#endif
