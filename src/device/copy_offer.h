// What an initiator writes in its target's published area, to ask for help with a copy. See
// copy_help.h.
#pragma once

#include "link/shm_segment.h"

enum offer_state { OFFER_CLOSED, OFFER_OPEN, OFFER_CLAIMED, OFFER_DONE, OFFER_STATES };

enum { OFFER_TERM_WORDS = 12 };

struct copy_offer {
    // A serial number times OFFER_STATES, plus its state. The terms change only while it is closed,
    // so a target that claims it has read one whole set.
    _Alignas(SHM_APART) _Atomic uint64_t status;
    _Atomic uint64_t terms[OFFER_TERM_WORDS];
};
