// Keeps drafts in a table of fixed size. Serials count up, so recent decisions never share a slot.
#include "engine/drafts.h"

#include <stdatomic.h>

enum { SLOTS = 256 };

typedef struct {
    Draft draft;
    uint64_t serial;
    atomic_bool taken;
} Slot;

static Slot slots[SLOTS];

Draft *draft_take(uint64_t serial, Draft *spare) {
    Slot *slot = &slots[serial % SLOTS];
    if (serial == 0 || atomic_exchange_explicit(&slot->taken, true, memory_order_acquire)) {
        spare->ready = false;
        return spare;
    }
    slot->draft.ready &= slot->serial == serial;
    slot->serial = serial;
    return &slot->draft;
}

void draft_return(Draft *draft, const Draft *spare) {
    if (draft != spare)
        atomic_store_explicit(&((Slot *)draft)->taken, false, memory_order_release);
}
