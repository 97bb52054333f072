// Keeps prepared launches in a table of fixed size. Serials count up, so recent decisions never
// share a slot.
#include "engine/prepared.h"

#include <stdatomic.h>

enum { SLOTS = 256 };

typedef struct {
    PreparedLaunch prepared;
    uint64_t serial;
    atomic_bool taken;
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
