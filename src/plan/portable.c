// The portable kernel's blueprints.
#include "plan/draft.h"

void portable_offer(Draft *draft) {
    draft_offer(draft, NULL, "the portable kernel is unsupported");
}
