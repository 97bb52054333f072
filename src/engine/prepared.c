// Keeps prepared launches in a table of fixed size. A decision's serial number picks its slot. The
// numbers count up, so the latest SLOTS decisions never share one.
#include "engine/prepared.h"

#include <stdatomic.h>

enum { SLOTS = 256 };

typedef struct {
    PreparedLaunch prepared; // It comes first, so that its address is also the slot's.
    uint64_t serial;         // The decision that last used the slot.
    atomic_bool taken;       // A thread is using the slot now.
} Slot;

static Slot slots[SLOTS];

PreparedLaunch *prepared_take(uint64_t serial, PreparedLaunch *spare) {
    Slot *slot = &slots[serial % SLOTS];
    if (serial == 0 || atomic_exchange_explicit(&slot->taken, true, memory_order_acquire)) {
        spare->ready = false;
        return spare;
    }
    slot->prepared.ready &= slot->serial == serial;
    slot->serial = serial;
    return &slot->prepared;
}

void prepared_return(PreparedLaunch *prepared, const PreparedLaunch *spare) {
    if (prepared != spare)
        atomic_store_explicit(&((Slot *)prepared)->taken, false, memory_order_release);
}
